//! SQLite loses no commit and is never corrupted, whichever side its users are on.

use super::python;
use crate::fixture::{Process, World};

/// Commits 60 rows through short-lived connections, and retries only after a lock error.
const WRITER: &str = "
import os, sqlite3, time
done = 0
while done < 60:
    db = sqlite3.connect('db', timeout=0.05, isolation_level=None)
    try:
        db.execute('pragma synchronous = off')
        for _ in range(min(6, 60 - done)):
            db.execute('insert into rows values (?)', [os.urandom(700)])
            done += 1
    except sqlite3.OperationalError as error:
        assert 'lock' in str(error), error
    db.close()
    time.sleep(0.01)";

fn survives(start: impl Fn(&World, &str) -> Vec<Process>) {
    for mode in ["wal", "delete"] {
        let world = World::new();
        world
            .sh(&format!(
                "sqlite3 db 'pragma journal_mode = {mode}; create table rows (data)'"
            ))
            .succeeds();
        for writer in start(&world, &python(WRITER)) {
            writer.wait().succeeds();
        }
        world
            .sh("sqlite3 db 'pragma integrity_check; select count(*) from rows'")
            .prints("ok\n120\n");
    }
}

#[test]
fn two_writers_inside() {
    survives(|world, writer| {
        vec![
            world
                .guarded_command("", &format!("{writer} & {writer} && wait $!"))
                .spawn(),
        ]
    });
}

#[test]
fn one_writer_on_each_side() {
    survives(|world, writer| {
        vec![
            world.guarded_command("", writer).spawn(),
            world.command(writer).spawn(),
        ]
    });
}

#[test]
fn two_sessions() {
    survives(|world, writer| {
        (0..2)
            .map(|_| world.guarded_command("", writer).spawn())
            .collect()
    });
}

#[test]
fn an_idle_connection_reads_what_was_committed_outside() {
    let world = World::new();
    world
        .sh("sqlite3 db 'create table rows (data); insert into rows values (1)'")
        .succeeds();
    let mut inside = world.guarded_command("", "sqlite3 db").spawn();
    for value in 2..12 {
        world
            .sh(&format!(
                "sqlite3 -cmd '.timeout 5000' db 'update rows set data = {value}'"
            ))
            .succeeds();
        inside.send("select 'is', data, 'now' from rows;\n");
        inside.expect(&format!("is|{value}|now"));
    }
    inside.send(".quit\n");
    inside.wait().succeeds();
}
