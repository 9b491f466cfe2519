//! Runs a job in a fresh copy of this program, so that no client inherits another's heap.
//!
//! The job travels in the environment, which keeps a URL's password out of process listings.

use std::{env, path::Path, process::Stdio};

use anyhow::{Context, Result, bail};
use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines},
    process::{ChildStdout, Command},
};

const JOB: &str = "KEYWAY_BENCH_JOB";
/// Starts each line that holds a message, among whatever a wrapping profiler prints.
const MARK: &str = "message: ";

/// This process's job, if it was started by [`Child::spawn`].
pub fn job<T: DeserializeOwned>() -> Result<Option<T>> {
    Ok(env::var(JOB).ok().map(|job| serde_json::from_str(&job)).transpose()?)
}

/// Sends a message to the parent.
pub fn send(message: &impl Serialize) -> Result<()> {
    println!("{MARK}{}", serde_json::to_string(message)?);
    Ok(())
}

/// Waits until the parent calls [`Child::release`].
pub async fn released() -> Result<()> {
    tokio::task::spawn_blocking(|| std::io::stdin().read_line(&mut String::new())).await??;
    Ok(())
}

/// A running child, which is killed on drop.
pub struct Child {
    process: tokio::process::Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Child {
    /// Starts `job`, under the command `wrapper` unless that is empty. The child trusts the
    /// certificate `authority` in place of the system's.
    pub fn spawn(
        job: &impl Serialize,
        wrapper: &[String],
        authority: Option<&Path>,
    ) -> Result<Self> {
        let mut words = wrapper.iter().map(Into::into).chain([env::current_exe()?]);
        let program = words.next().expect("this program is among the words");
        let mut command = Command::new(&program);
        command.args(words).env(JOB, serde_json::to_string(job)?);
        if let Some(authority) = authority {
            command.env("SSL_CERT_FILE", authority);
        }
        let process =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn();
        let mut process = process.with_context(|| format!("cannot start {}", program.display()))?;
        let output = BufReader::new(process.stdout.take().expect("stdout is piped")).lines();
        Ok(Self { process, output })
    }

    /// Lets a child that waits in [`released`] carry on.
    pub fn release(&mut self) {
        self.process.stdin = None;
    }

    /// The child's next message.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        while let Some(line) = self.output.next_line().await? {
            if let Some(message) = line.strip_prefix(MARK) {
                return Ok(serde_json::from_str(message)?);
            }
        }
        bail!("gave no result ({})", self.process.wait().await?)
    }

    /// The child's last message, once it has exited and a wrapping profiler has saved its work.
    pub async fn finish<T: DeserializeOwned>(mut self) -> Result<T> {
        self.release();
        let message = self.receive().await?;
        tokio::io::copy(self.output.get_mut(), &mut tokio::io::sink()).await?;
        self.process.wait().await?;
        Ok(message)
    }
}
