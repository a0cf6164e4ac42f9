//! The bytes of one line of the log.

use std::borrow::Cow;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use serde::{Serialize, Serializer};

use super::record::{Decision, FORMAT_VERSION};
use super::{Caller, Event, Op, Parent};
use crate::text::steers_terminal;

/// How many verdicts a line stands for.
#[derive(Clone, Copy)]
pub(super) enum Weight {
    Single,
    Counted { count: u64, sample: bool },
}

#[derive(Serialize)]
struct Head<'a> {
    v: u32,
    #[serde(serialize_with = "to_the_millisecond")]
    time: Timestamp,
    session: &'a str,
    op: Op,
    path: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    path_b64: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    to: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    to_b64: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    host: Option<&'a str>,
    decision: Decision,
    rule: &'a str,
    #[serde(skip_serializing_if = "is_false")]
    scratch: bool,
    #[serde(skip_serializing_if = "is_false")]
    expected: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    remedy: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    obstacle: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    obstacle_b64: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    count: Option<u64>,
    #[serde(skip_serializing_if = "is_false")]
    sample: bool,
}

#[derive(Serialize)]
struct Tail<'a> {
    pid: Option<u32>,
    ns_pid: Option<u32>,
    exe: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    exe_b64: Option<String>,
    parents: &'a [Parent],
}

/// Replaces `line` with the record of `event`, newline included.
pub(super) fn encode(line: &mut Vec<u8>, session: &str, event: &Event, weight: Weight) {
    let (path, path_b64) = spellings(event.path);
    let (to, to_b64) = spellings(event.to);
    let (obstacle, obstacle_b64) = spellings(event.obstacle.filter(|&at| Some(at) != event.path));
    let (count, sample) = match weight {
        Weight::Single => (None, false),
        Weight::Counted { count, sample } => (Some(count), sample),
    };
    let head = Head {
        v: FORMAT_VERSION,
        time: Timestamp::now(),
        session,
        op: event.op,
        path,
        path_b64,
        to,
        to_b64,
        host: event.host,
        decision: if event.allowed {
            Decision::Allow
        } else {
            Decision::Deny
        },
        rule: event.rule,
        scratch: event.scratch,
        expected: event.expected,
        remedy: event.remedy,
        obstacle,
        obstacle_b64,
        count,
        sample,
    };
    line.clear();
    append_json(line, &head);
    // The two objects become one: `{head}` and `{tail}` join as `{head,tail}`.
    line.pop();
    line.push(b',');
    line.extend_from_slice(&event.caller.json()[1..]);
    line.push(b'\n');
}

/// The caller's fields, as a JSON object.
pub(super) fn encode_caller(caller: &Caller) -> Vec<u8> {
    let (exe, exe_b64) = spellings(caller.exe.as_deref());
    let tail = Tail {
        pid: caller.pid,
        ns_pid: caller.ns_pid,
        exe,
        exe_b64,
        parents: &caller.parents,
    };
    let mut json = Vec::new();
    append_json(&mut json, &tail);
    json
}

/// `path` as text, and its exact bytes in base64 if the text loses some.
fn spellings(path: Option<&Path>) -> (Option<Cow<'_, str>>, Option<String>) {
    let Some(path) = path else {
        return (None, None);
    };
    match path.to_str() {
        Some(text) => (Some(text.into()), None),
        None => (
            Some(path.to_string_lossy()),
            Some(BASE64_STANDARD.encode(path.as_os_str().as_bytes())),
        ),
    }
}

fn append_json(bytes: &mut Vec<u8>, value: &impl Serialize) {
    value
        .serialize(&mut serde_json::Serializer::with_formatter(bytes, Inert))
        .expect("strings and numbers always serialise into memory");
}

/// Also escapes what JSON permits but a terminal acts on, so that `cat` of a log is safe.
struct Inert;

impl serde_json::ser::Formatter for Inert {
    fn write_string_fragment<W: Write + ?Sized>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        const DELETE: u8 = 0x7f;
        if text.is_ascii() && !text.as_bytes().contains(&DELETE) {
            return out.write_all(text.as_bytes());
        }
        text.chars().try_for_each(|character| {
            if steers_terminal(character) {
                write!(out, "\\u{:04x}", u32::from(character))
            } else {
                write!(out, "{character}")
            }
        })
    }
}

fn to_the_millisecond<S: Serializer>(time: &Timestamp, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{time:.3}"))
}

fn is_false(flag: &bool) -> bool {
    !flag
}
