//! Accepts connections for the proxy and the mock. Dropping the listener ends all of them.

use std::net::SocketAddr;
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio::task::{JoinHandle, JoinSet};

use crate::port::Port;

#[derive(Debug)]
pub(crate) struct Listener {
    port: Arc<Port>,
    task: JoinHandle<()>,
}

impl Listener {
    pub(crate) fn start<F>(
        port: Arc<Port>,
        mut serve: impl FnMut(TcpStream) -> F + Send + 'static,
    ) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let socket = port.listen();
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                match socket.accept().await {
                    Ok((stream, _)) => drop(connections.spawn(serve(stream))),
                    Err(error) if error.kind() == std::io::ErrorKind::ConnectionAborted => {}
                    Err(error) => panic!("cannot accept a connection: {error}"),
                }
                while connections.try_join_next().is_some() {}
            }
        });
        Self { port, task }
    }

    pub(crate) fn addr(&self) -> SocketAddr {
        self.port.addr()
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.task.abort();
    }
}
