//! A line on the terminal that counts up during a long run, and is gone afterwards.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

const QUIET_AT_FIRST: Duration = Duration::from_millis(300);
const REDRAW_EVERY: Duration = Duration::from_millis(100);

pub struct Meter {
    label: &'static str,
    /// `None` if stderr is not a terminal.
    next_draw: Option<Instant>,
    width: usize,
}

impl Meter {
    pub fn new(label: &'static str) -> Meter {
        let is_watched = io::stderr().is_terminal();
        let next_draw = is_watched.then(|| Instant::now() + QUIET_AT_FIRST);
        Meter {
            label,
            next_draw,
            width: 0,
        }
    }

    pub fn show(&mut self, done: usize, total: usize) {
        if self.next_draw.is_some_and(|time| Instant::now() >= time) {
            let line = format!("{}: {}%", self.label, (done * 100 / total.max(1)).min(100));
            let _ = write!(io::stderr(), "\r{line}");
            self.width = line.len();
            self.next_draw = Some(Instant::now() + REDRAW_EVERY);
        }
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        if self.width > 0 {
            let _ = write!(io::stderr(), "\r{:1$}\r", "", self.width);
        }
    }
}
