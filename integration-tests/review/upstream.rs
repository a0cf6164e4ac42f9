//! A proxy in the user's own environment.

use super::lab::{Lab, NOTHING};

const HTTP: &str = "http://me:p%40ss@upstream.test:3128";
const AUTHORIZATION: &str = "Basic bWU6cEBzcw==";

fn lab_behind(variables: &[(&str, &str)]) -> Lab {
    let mut lab = Lab::new();
    for (name, value) in variables {
        lab.world.set_env(name, value);
    }
    lab
}

#[test]
fn allowed_connections_go_through_it_even_if_only_it_knows_the_name() {
    let lab = lab_behind(&[("http_proxy", HTTP), ("HTTPS_PROXY", HTTP)]);
    let script = "curl -fsS a.test/plain && curl -fsSp unknown.test/tunnel && env";
    lab.guarded("--net '*.test'", script)
        .succeeds()
        .stdout_lacks("p%40ss");
    assert_eq!(lab.verdicts(), ["allow a.test:80", "allow unknown.test:80"]);
    assert_eq!(
        lab.arrivals(),
        [
            format!("upstream GET http://a.test/plain {AUTHORIZATION}"),
            format!("upstream CONNECT unknown.test:80 {AUTHORIZATION}"),
            "upstream GET /tunnel None".to_owned(),
        ]
    );
}

#[test]
fn it_is_no_way_round_the_policy() {
    let lab = lab_behind(&[("all_proxy", HTTP)]);
    let script = "for host in b.test inside.test mixed.test upstream.test:3128; do
                      curl -s -o /dev/null -w '%{http_code} ' $host; done";
    lab.guarded("--net inside.test --net mixed.test", script)
        .prints("403 403 403 403 ");
    assert_eq!(lab.arrivals(), NOTHING);
}

#[test]
fn a_resolver_that_does_not_answer_is_not_asked_again() {
    let lab = lab_behind(&[("all_proxy", "http://10.77.0.1:3128")]);
    lab.guarded(
        "--net '*.test'",
        "curl -fsS dropped.test; curl -fsSp a.test",
    )
    .prints("hello\nhello");
    let was_asked = |name| lab.traffic().contains(&format!("dns {name}"));
    assert!(was_asked("dropped.test") && !was_asked("a.test"));
}

#[test]
fn hosts_in_no_proxy_and_on_loopback_are_reached_directly_and_still_judged() {
    let lab = lab_behind(&[("all_proxy", HTTP), ("NO_PROXY", "b.test, .a.test")]);
    let script = "curl -s x.a.test b.test; curl -s --noproxy '' 127.0.0.1";
    lab.guarded("--net x.a.test --net 127.0.0.1:80", script)
        .succeeds();
    assert_eq!(
        lab.verdicts(),
        ["allow x.a.test:80", "deny b.test:80", "allow 127.0.0.1:80"]
    );
    assert_eq!(
        lab.arrivals(),
        ["web 203.0.113.1 x.a.test/", "web 127.0.0.1 127.0.0.1/"]
    );
}

#[test]
fn socks_carries_plain_requests_and_tunnels() {
    let lab = lab_behind(&[("ALL_PROXY", "socks5h://me:secret@upstream.test")]);
    lab.guarded("--net a.test", "curl -fsS a.test; curl -fsSp a.test")
        .prints("hello\nhello");
    let each = ["socks me:secret a.test:80", "web 10.77.0.1 a.test/"];
    assert_eq!(lab.arrivals(), [each, each].concat());
}

#[test]
fn its_refusal_is_passed_on_with_no_direct_attempt() {
    let lab = lab_behind(&[("https_proxy", "upstream.test:3128")]);
    let script = r"exec 3<>$proxy; printf 'CONNECT barred.test:80 HTTP/1.1\r\n\r\n' >&3; cat <&3";
    lab.guarded("--net barred.test", script)
        .stdout_has("502")
        .stdout_has("upstream proxy upstream.test:3128: it answered 407");
    assert_eq!(lab.arrivals(), ["upstream CONNECT barred.test:80 None"]);
}

#[test]
fn one_that_cannot_be_honoured_stops_the_start() {
    let lab = lab_behind(&[("https_proxy", "https://upstream.test")]);
    lab.guarded("--net a.test", "echo started")
        .exits(125)
        .prints("")
        .stderr_has("$https_proxy");
    lab.guarded("--net off", "echo started").prints("started");
}
