//! Results to standard output; errors and progress to standard error.

use std::io::{self, IsTerminal, Write};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use crate::Result;

/// Text in which a model's names cannot steer a terminal.
fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\n' => shown.push('\n'),
            _ if character.is_control() => shown += &format!("\\u{:04x}", u32::from(character)),
            _ => shown.push(character),
        }
    }
    shown
}

/// Prints a result. A reader that has gone, such as `head`, is no error.
pub fn print(text: &str) -> Result {
    match io::stdout().write_all(printable(text).as_bytes()) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => Err(format!("standard output: {cause}").into()),
        _ => Ok(()),
    }
}

/// Prints a line that is not a result.
pub fn say(text: &str) {
    _ = writeln!(io::stderr(), "{}", printable(text));
}

/// Does `work`. If that takes long, a terminal shows what is being done and for how long.
pub fn busy<T>(doing: &str, work: impl FnOnce() -> T) -> T {
    if !io::stderr().is_terminal() {
        return work();
    }
    std::thread::scope(|threads| {
        let (_working, ended) = mpsc::channel::<()>();
        threads.spawn(move || {
            let start = Instant::now();
            let mut line = String::new();
            while ended.recv_timeout(Duration::from_millis(500)) == Err(RecvTimeoutError::Timeout) {
                line = format!("{doing}: {:.1} s", start.elapsed().as_secs_f64());
                _ = write!(io::stderr(), "\r{line}");
            }
            _ = write!(io::stderr(), "\r{:1$}\r", "", line.len());
        });
        work()
    })
}
