//! The journal costs what changed, and nothing waits for what does not concern it.

use nix::sys::signal::Signal;

use crate::fixture::*;

const JOURNAL: &str = "~/.local/state/writeward/sessions/*/journal";

#[test]
fn moving_a_directory_takes_no_copy_and_no_record_for_what_is_in_it() {
    let world = World::new();
    world
        .sh("mkdir -p big/sub; cd big/sub; seq 2000 | split -l1 -a3")
        .succeeds();
    let (start, inodes) = (world.snapshot(""), world.sh("ls -iR big").stdout);
    world
        .guarded("", "exec 3<big/sub/xaaa; mv big moved")
        .succeeds();
    let cost = format!("ls {JOURNAL}/images; test $(cat {JOURNAL}/*.jsonl | wc -l) -lt 20");
    world.sh(&cost).succeeds().prints("");
    world
        .sh("writeward diff --stat")
        .stdout_has("big/sub/xaaa -> moved/sub/xaaa")
        .stdout_has("2000 paths changed");
    world.sh("writeward undo").succeeds();
    start.assert_same(&world.snapshot(""));
    world.sh("ls -iR big").prints(&inodes);
    world.sh(&cost).succeeds().prints("");
}

#[test]
fn a_moved_directory_that_the_agent_locked_comes_back() {
    let world = World::new();
    world.write("src/deep/c.rs", "c");
    let start = world.snapshot("");
    let agent = "mv src lib; mkdir src; chmod 0 lib/deep lib";
    world.guarded("", agent).succeeds();
    world.sh("writeward undo").succeeds();
    start.assert_same(&world.snapshot(""));
}

#[test]
fn holes_stay_holes() {
    let world = World::new();
    world
        .sh("truncate -s 20G image; echo end >>image")
        .succeeds();
    let is_small = "test $(du -sk ~ | cut -f1) -lt 5000";
    let write = "echo x | dd of=image bs=1 seek=1G conv=notrunc";
    for (options, then) in [("", "true"), ("--stage", "writeward apply")] {
        world.guarded(options, write).succeeds();
        world
            .sh(&format!(
                "{then} && {is_small} && writeward undo && {is_small}"
            ))
            .succeeds();
        world
            .sh("stat -c %s image; tail -c4 image; od -An -j1G -N1 -tx1 image")
            .prints("21474836484\nend\n 00\n");
    }
}

#[test]
fn undo_can_print_into_the_mount_that_it_holds() {
    let world = World::new();
    world
        .sh("writeward mount . ~/view && echo x >~/view/a")
        .succeeds();
    world.sh("writeward undo a >~/view/out.txt").succeeds();
    world.sh("writeward unmount ~/view").succeeds();
    assert!(world.read("out.txt").contains("restored 1 path") && !world.exists("a"));
}

fn emptied_by_a_live_session() -> (World, Session) {
    let world = World::new();
    world
        .sh("mkdir many; cd many; seq 2000 | xargs touch")
        .succeeds();
    let mut session = world.session("");
    session.sh("rm -r many").succeeds();
    (world, session)
}

#[test]
fn ctrl_z_takes_effect_once_undo_has_let_the_session_go() {
    let (world, mut session) = emptied_by_a_live_session();
    // Only a process whose parent could resume it is stopped by this signal.
    let shell = "import os, signal, subprocess, sys
undo = subprocess.Popen(['writeward', 'undo'], process_group=0)
while not os.path.exists('many'):
    pass
undo.send_signal(signal.SIGTSTP)
assert os.WIFSTOPPED(os.waitpid(undo.pid, os.WUNTRACED)[1])
print('suspended', flush=True)
sys.stdin.read()
undo.send_signal(signal.SIGCONT)
sys.exit(undo.wait())";
    let mut shell = world
        .command(&format!("python3 -c {}", quote(shell)))
        .spawn();
    shell.expect("suspended");
    session.sh("touch on; ls many | wc -l").prints("2000");
    shell.wait().succeeds();
    session.finish();
}

#[test]
fn a_session_says_that_it_waits_for_a_stopped_undo() {
    let (world, mut session) = emptied_by_a_live_session();
    let undo = world.undo_stopped_midway();
    session
        .process
        .expect_stderr(&format!("kill -CONT {}", undo.pid()));
    undo.signal(Signal::SIGKILL);
    undo.wait();
    session.sh("touch on").succeeds();
    session.finish();
}

#[test]
fn nothing_else_waits_while_the_journal_copies_a_file() {
    let mut world = World::new();
    // On another file system, no copy is a reflink.
    let elsewhere = tempfile::tempdir_in("/dev/shm").unwrap();
    world.set_env("XDG_STATE_HOME", elsewhere.path().to_str().unwrap());
    let race = "import glob, os, sys
image = lambda: glob.glob(os.environ['XDG_STATE_HOME'] + '/writeward/sessions/*/journal/images/*')
print('(echo x >>big; echo appended) &', flush=True)
while not image():
    pass
print('mv src lib; echo x >lib/new; echo moved; wait', flush=True)";
    let script = format!("python3 -c {} | writeward run -- sh", quote(race));
    world.sh("head -c 1G /dev/zero >big").succeeds();
    world.sh(&script).succeeds().prints("moved\nappended\n");
}

#[test]
fn a_file_that_came_back_as_it_was_keeps_no_copy_and_undo_covers_it_still() {
    let world = World::new();
    let install = "mkdir -p deps/a; seq 9000 >deps/a/one; seq 8000 >deps/two";
    world.sh(install).succeeds();
    let start = world.snapshot("");
    let again = format!(
        "mv deps/a retired; rm -r deps retired; writeward checkpoint bare; {install}
         writeward checkpoint whole; echo x >deps/two; writeward checkpoint spoilt; {install}
         echo x >>README.md"
    );
    world.guarded("", &again).succeeds();
    let worked = world.snapshot("");
    world
        .sh(&format!("cat {JOURNAL}/images/* | sort"))
        .prints("readme\nx\n");

    world
        .sh("writeward undo --to spoilt; cat deps/two")
        .stdout_has("\nx\n");
    world.sh("writeward undo --to whole").succeeds();
    start.assert_same(&world.snapshot(""));
    world
        .sh("writeward undo --to bare && test ! -e deps")
        .succeeds();
    world.sh("writeward undo --to before-undo-1").succeeds();
    worked.assert_same(&world.snapshot(""));
    world
        .sh("writeward undo --to bare && writeward undo")
        .succeeds();
    start.assert_same(&world.snapshot(""));
}

#[test]
fn the_records_of_a_long_session_are_packed_and_still_serve() {
    let world = World::new();
    let start = world.snapshot("");
    let busy = "import os
long = '/'.join(['d' * 250] * 12)
os.makedirs(long)
os.chdir(long)
for n in range(500):
    open('f', 'w').close()
    os.unlink('f')";
    let work = format!("rm README.md; python3 -c {}", quote(busy));
    world.guarded("", &work).succeeds();
    world
        .sh(&format!("test $(du -sk {JOURNAL} | cut -f1) -lt 1000"))
        .succeeds();
    let worked = world.snapshot("");
    world.sh("writeward undo").succeeds();
    start.assert_same(&world.snapshot(""));
    world.sh("writeward undo --redo").succeeds();
    worked.assert_same(&world.snapshot(""));
}

#[test]
fn a_deep_tree_is_undone() {
    let world = World::new();
    let deep = "import os
for n in range(500):
    os.mkdir('d')
    os.chdir('d')";
    world
        .guarded("", &format!("python3 -c {}", quote(deep)))
        .succeeds();
    world.sh("writeward undo").succeeds();
    assert!(!world.exists("d"));
}

#[test]
#[cfg(target_os = "linux")]
fn each_level_of_a_deep_held_tree_costs_the_same_number_of_system_calls() {
    let calls = |depth: usize| {
        let (world, tree) = (World::new(), format!(".devcontainer{}", "/d".repeat(depth)));
        let agent = format!("mkdir -p {tree}; echo x >{tree}/f");
        world.guarded("--hold", &agent).succeeds();
        ["undo", "undo --redo", "accept --all", "undo", "drop --all"].map(|command| {
            let traced = format!("strace -f -o ~/calls writeward {command} >&2; wc -l <~/calls");
            let count = world.sh(&format!("set -e; {traced}")).succeeds().stdout;
            count.trim().parse::<usize>().unwrap()
        })
    };
    let (shallow, deep) = (calls(20), calls(80));
    let is_linear = (shallow.iter().zip(deep)).all(|(shallow, deep)| deep < 4 * shallow);
    assert!(is_linear, "{shallow:?} and {deep:?}");
}
