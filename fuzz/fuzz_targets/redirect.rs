//! A redirect that is followed names a real slot and a usable address. Any error reply becomes one
//! short line, without the arguments that it echoes.

#![no_main]

include!("private.rs");

use error::Refusal;

const SECRET: &str = "s3cr3t7k3y";

/// What servers write before and after an argument.
const ECHOES: [(&str, &str); 3] = [
    ("ERR unknown command 'HELLO', with args beginning with: '", "' "),
    ("ERR unknown subcommand '", "'. Try CLIENT HELP."),
    ("NOPERM User app has no permissions to access the '", "' key"),
];

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    let parse = |text: &[u8]| Refusal::parse(text, &Address::tcp("asked.test", 1));
    match parse(text) {
        Some(Refusal::Moved { slot, to }) => {
            assert!(slot < slot::COUNT);
            assert_usable(&to);
            let again = parse(format!("ASK {slot} {to}").as_bytes());
            assert_eq!(again, Some(Refusal::Ask { to }));
        }
        Some(Refusal::Ask { to }) => assert_usable(&to),
        _ => {}
    }

    let error = Error::from_server(text);
    assert!(error.message().len() <= 2051 && !error.message().contains(char::is_control));
    assert!(error.message().starts_with(error.code().unwrap_or_default()));

    let (head, tail) = text.split_at(text.len() / 2);
    for (before, after) in ECHOES {
        let echo = [before.as_bytes(), head, SECRET.as_bytes(), tail, after.as_bytes()].concat();
        let error = Error::from_server(&echo);
        assert!(!error.message().contains(SECRET), "{error}");
    }
});
