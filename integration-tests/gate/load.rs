//! Many writers, and many sessions.

use std::collections::HashSet;

use super::python;
use crate::fixture::World;

#[test]
fn sixty_four_writers_at_once_lose_no_record() {
    const WRITERS: usize = 64;
    const FILES: usize = 25;
    let world = World::new();
    let script = python(&format!(
        "gun, trigger = os.pipe()
for writer in range({WRITERS}):
    if os.fork() == 0:
        os.close(trigger)
        os.read(gun, 1)
        for n in range({FILES}):
            with open(f'src/{{writer}}-{{n}}', 'w') as file:
                file.write(str(os.getpid()))
            try:
                os.mkdir(f'src/{{writer}}-{{n}}.denied')
            except PermissionError:
                pass
        os._exit(0)
os.close(trigger)
exit(any([os.wait()[1] for _ in range({WRITERS})]))"
    ));
    world.guarded("--deny '*.denied'", &script).succeeds();

    let log = world.log();
    let paths: HashSet<_> = log.records.iter().map(|record| &record.path).collect();
    assert_eq!(log.records.len(), 2 * WRITERS * FILES);
    assert_eq!(paths.len(), log.records.len());
    assert_eq!(log.denials().len(), WRITERS * FILES);
    for record in &log.records {
        let writers_pid = world.read(record.path.as_ref().unwrap().with_extension(""));
        assert_eq!(record.ns_pid.unwrap().to_string(), writers_pid);
    }
}

#[test]
fn twenty_sessions_share_a_repo_and_each_keeps_its_own_policy_and_log() {
    const SESSIONS: usize = 20;
    let world = World::new();
    world.write("shared", "");
    let mut sessions: Vec<_> = (0..SESSIONS)
        .map(|n| world.session(&format!("--write shared --write own{n} --log ~/log{n}")))
        .collect();
    for (n, session) in sessions.iter_mut().enumerate() {
        let next = (n + 1) % SESSIONS;
        session.begin(&format!(
            "for line in $(seq 20); do echo {n} >> shared; done
            echo {n} > own{n} && ! echo {n} > own{next}"
        ));
    }
    for session in &mut sessions {
        session.end().succeeds();
    }
    for (n, mut session) in sessions.into_iter().enumerate() {
        session.sh("wc -l < shared").prints("400");
        session.finish().succeeds();
        assert_eq!(world.read(format!("own{n}")), format!("{n}\n"));
        let log = world.parse_log(&world.read(format!("~/log{n}")));
        log.allowed("create", format!("own{n}"));
        assert_eq!(log.denials().len(), 1, "{log}");
    }
}
