//! Host sockets and devices, with servers of the test's own standing in for the usual ones.

use crate::fixture::*;

const SERVER: &str = "
import socket, sys
server = socket.socket(socket.AF_UNIX)
server.bind(sys.argv[1].replace('@', '\\0'))
server.listen()
print('listening', flush=True)
while True:
    with server.accept()[0] as client:
        client.sendall(b'reached')";

const CLIENT: &str = "
import socket, sys
client = socket.socket(socket.AF_UNIX)
client.connect(sys.argv[1].replace('@', '\\0'))
print(client.recv(9).decode())";

/// An address that begins with `@` is abstract.
fn listen(world: &World, address: &str) -> Process {
    let mut server = world
        .command(&format!("exec python3 -c {} {address}", quote(SERVER)))
        .spawn();
    server.expect("listening");
    server
}

fn connect(address: &str) -> String {
    format!("python3 -c {} {address}", quote(CLIENT))
}

#[test]
fn a_host_socket_is_closed_unless_named() {
    for world in [World::new(), World::under_tmp()] {
        let _servers = ["~/named.sock", "other.sock"].map(|address| listen(&world, address));
        for options in ["", "--net off"] {
            world
                .guarded(options, &connect("~/named.sock"))
                .fails()
                .stderr_has("Error");
            let options = format!("{options} --socket ~/named.sock");
            world
                .guarded(&options, &connect("~/named.sock"))
                .prints("reached");
            world
                .guarded(&options, &connect("other.sock"))
                .fails()
                .stderr_has("Error");
        }
        world
            .review("--socket other.sock", &connect("other.sock"))
            .prints("reached");
    }
}

#[test]
fn an_abstract_socket_is_closed_even_with_the_network_open() {
    let world = World::new();
    let address = format!("@{}", world.root.display());
    let _server = listen(&world, &address);
    world.sh(&connect(&address)).prints("reached");
    let attempt = |options| world.guarded(options, &connect(&address));
    attempt("").fails().stderr_has("Error");
    attempt("--net off").fails().stderr_has("Error");
    match landlock_version(&world) >= ABSTRACT_SOCKETS {
        true => attempt("--net open").fails().stderr_has("Error"),
        false => attempt("--net open")
            .stderr_has("abstract Unix sockets (X11, some D-Bus) stay reachable"),
    };
}

#[test]
fn the_summary_says_what_the_ssh_agent_and_docker_would_give_away() {
    let mut world = World::new();
    let _servers = ["~/agent.sock", "~/docker.sock"].map(|address| listen(&world, address));
    let home = world.home.display().to_string();
    world.set_env("SSH_AUTH_SOCK", &format!("{home}/agent.sock"));
    world.set_env("DOCKER_HOST", &format!("unix://{home}/docker.sock"));
    world
        .guarded("", &connect("~/agent.sock"))
        .fails()
        .stderr_has("--socket")
        .stderr_has("every key");
    world
        .guarded("", &connect("~/docker.sock"))
        .fails()
        .stderr_has("--socket")
        .stderr_has("writes anywhere");
}

#[test]
fn only_the_minimal_devices_exist() {
    let world = World::new();
    let listing = world
        .review(
            "",
            "stat -c '%F %n' /dev/* | sed -n 's,.*special file /dev/,,p'",
        )
        .succeeds();
    let minimal = [
        "null", "zero", "full", "random", "urandom", "tty", "ptmx", "console",
    ];
    let listing = listing.stdout_has("null");
    assert!(
        listing.stdout.lines().all(|name| minimal.contains(&name)),
        "{listing}"
    );
}
