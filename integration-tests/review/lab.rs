//! A network of the test's own: a namespace with only a loopback interface, which carries a few
//! addresses, a resolver and the servers of `lab.py`. Nothing in it can reach another host.

use std::fs;

use crate::fixture::*;

const SET_UP: &str = r#"set -e
    ip link set lo up
    for address in 203.0.113.1 203.0.113.53 10.77.0.1 169.254.77.1 fd77::1; do
        ip address add $address dev lo
    done
    echo 'nameserver 203.0.113.53' >resolv.conf
    printf '%s\n' 'hosts: files dns' 'passwd: files' 'group: files' >nsswitch.conf
    echo '127.0.0.1 localhost' >hosts
    for file in resolv.conf nsswitch.conf hosts; do mount --bind $file /etc/$file; done
    : >arrivals
    exec python3 lab.py arrivals"#;

pub struct Lab {
    /// Before the world, which checks on drop that no process is left.
    servers: Process,
    pub world: World,
}

impl Lab {
    pub fn new() -> Lab {
        let world = World::new();
        let directory = world.root.join("lab");
        world.write(directory.join("lab.py"), include_str!("lab.py"));
        let user = if is_root() {
            ""
        } else {
            "--map-current-user --keep-caps"
        };
        let script = format!("exec unshare {user} --net --mount sh -c {}", quote(SET_UP));
        let mut servers = world.command(&script).dir(&directory).spawn();
        servers.expect("listening");
        Lab { servers, world }
    }

    /// An unguarded script on the lab's network.
    pub fn command(&self, script: &str) -> Command<'_> {
        let user = if is_root() {
            ""
        } else {
            "--user --preserve-credentials"
        };
        self.world.command(&format!(
            "exec nsenter --target {} {user} --net --mount sh -c {}",
            self.servers.pid(),
            quote(&format!("cd ~/repo; {script}"))
        ))
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> Outcome {
        self.command(script).run()
    }

    /// A bash script in a session on the lab's network. Its process is the supervisor.
    pub fn guarded_command(&self, options: &str, script: &str) -> Command<'_> {
        // `$proxy` is for bash's own sockets: `exec 3<>$proxy`.
        let script = format!("proxy=/dev/tcp/127.0.0.1/${{http_proxy##*:}}; {script}");
        self.command(&format!(
            "exec writeward run {options} -- bash -c {}",
            quote(&script)
        ))
    }

    #[track_caller]
    pub fn guarded(&self, options: &str, script: &str) -> Outcome {
        self.guarded_command(options, script).run()
    }

    /// What has reached the servers, the resolver included.
    pub fn traffic(&self) -> Vec<String> {
        let notes = fs::read_to_string(self.world.root.join("lab/arrivals")).unwrap();
        notes.lines().map(String::from).collect()
    }

    /// [`Lab::traffic`] without the look-ups.
    pub fn arrivals(&self) -> Vec<String> {
        let mut events = self.traffic();
        events.retain(|event| !event.starts_with("dns "));
        events
    }

    /// The newest session's records of connections.
    pub fn connections(&self) -> Vec<Record> {
        let mut records = self.world.log().records;
        records.retain(|record| record.op == "connect");
        records
    }

    /// [`Lab::connections`] as `allow HOST:PORT` and `deny HOST:PORT`.
    pub fn verdicts(&self) -> Vec<String> {
        let verdict = |record: &Record| {
            format!(
                "{} {}",
                record.decision,
                record.json["host"].as_str().unwrap()
            )
        };
        self.connections().iter().map(verdict).collect()
    }
}

pub const NOTHING: [&str; 0] = [];
