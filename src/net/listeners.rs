//! The proxy's entrances on the session's loopback, and the variables that announce them.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::fd::OwnedFd;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::destination::Host;
use crate::policy::{Net, Policy};
use crate::sys::socket;

const MAX_FORWARDS: usize = 128;

/// The most descriptors that [`Listeners::into_fds`] returns. They fit in one `SCM_RIGHTS` message.
pub const MAX_LISTENERS: usize = MAX_FORWARDS + 1;

const PROXY_VARIABLES: [&str; 3] = ["http_proxy", "https_proxy", "all_proxy"];

/// What a session with a closed network listens on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    forwards: Vec<SocketAddr>,
    /// Loopback hosts that clients reach without the proxy.
    direct: Vec<String>,
}

impl Plan {
    /// `None` when the policy leaves the network open.
    pub fn new(policy: &Policy) -> Option<Plan> {
        match policy.net() {
            Net::Open => None,
            Net::Closed(rules) => Some(Plan::for_hosts(
                rules.iter().map(|rule| (rule.host(), rule.port())),
            )),
        }
    }

    fn for_hosts<'a>(listed: impl Iterator<Item = (&'a str, Option<u16>)>) -> Plan {
        let mut forwards = Vec::new();
        let mut direct = ["localhost", "127.0.0.1", "::1", "0.0.0.0"]
            .map(String::from)
            .to_vec();
        for (host, port) in listed {
            let Some(host) = Host::parse(host) else {
                continue;
            };
            match port {
                Some(port) => forwards.extend(
                    host.loopback_addresses()
                        .into_iter()
                        .map(|address| SocketAddr::new(address, port)),
                ),
                // No listener can stand for every port, so clients have to ask the proxy.
                None => {
                    let spellings = host.spellings();
                    direct.retain(|name| !spellings.iter().any(|it| it.to_string() == *name));
                }
            }
        }
        forwards.sort();
        forwards.dedup();
        Plan { forwards, direct }
    }

    /// The listed ports of the host's loopback.
    pub fn forwards(&self) -> &[SocketAddr] {
        &self.forwards
    }

    /// Opens the listeners in a fresh network namespace, over which the caller has capabilities.
    #[cfg(target_os = "linux")]
    pub fn listen_in_namespace(&self) -> Result<Listeners> {
        ensure!(
            self.forwards.len() <= MAX_FORWARDS,
            "--net lists {} loopback ports, and at most {MAX_FORWARDS} can be forwarded: \
             list the address without a port",
            self.forwards.len()
        );
        socket::raise_loopback().context("cannot bring up the session's loopback interface")?;
        let has_ipv6 = TcpListener::bind("[::1]:0").is_ok();
        let forwards = (self.forwards.iter())
            .filter(|address| address.is_ipv4() || has_ipv6)
            .map(|address| {
                TcpListener::bind(address)
                    .with_context(|| format!("cannot forward {address} into the session"))
            })
            .collect::<Result<_>>()?;
        // Last, so that the port that the kernel picks is not one to be forwarded.
        Ok(Listeners {
            forwards,
            ..self.listen_on_host()?
        })
    }

    /// Opens the proxy alone, for a session that shares the host's loopback.
    pub fn listen_on_host(&self) -> Result<Listeners> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
            .context("cannot open the proxy's port on the loopback interface")?;
        Ok(Listeners {
            port: listener.local_addr()?.port(),
            proxy: listener,
            forwards: Vec::new(),
            no_proxy: self.direct.join(","),
        })
    }
}

/// The open entrances.
#[derive(Debug)]
pub struct Listeners {
    pub(super) proxy: TcpListener,
    pub(super) forwards: Vec<TcpListener>,
    port: u16,
    no_proxy: String,
}

impl Listeners {
    /// The proxy's port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// What to set in the command's environment, over the user's own proxy settings.
    pub fn variables(&self) -> Vec<(String, String)> {
        let url = format!("http://127.0.0.1:{}", self.port);
        PROXY_VARIABLES
            .iter()
            .map(|name| (*name, &url))
            .chain([("no_proxy", &self.no_proxy)])
            .flat_map(|(name, value)| {
                [name.to_owned(), name.to_uppercase()].map(|name| (name, value.clone()))
            })
            // Node's own clients ignore the variables above unless told.
            .chain([("NODE_USE_ENV_PROXY".to_owned(), "1".to_owned())])
            .collect()
    }

    /// The descriptors to hand to the supervisor, in the order that `from_fds` expects.
    pub fn into_fds(self) -> Vec<OwnedFd> {
        let all = [self.proxy].into_iter().chain(self.forwards);
        all.map(OwnedFd::from).collect()
    }

    /// The supervisor's side of `into_fds`: for `serve`, not for `variables`.
    pub fn from_fds(fds: Vec<OwnedFd>) -> Result<Listeners> {
        let mut listeners = fds.into_iter().map(TcpListener::from);
        let proxy = (listeners.next()).context("the session did not hand over the proxy's port")?;
        Ok(Listeners {
            port: proxy.local_addr()?.port(),
            proxy,
            forwards: listeners.collect(),
            no_proxy: String::new(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_ports_are_forwarded() {
        let listed = [
            ("localhost", Some(5432)),
            ("127.0.0.1", Some(5432)),
            ("10.0.0.1", Some(80)),
            ("*.example.org", Some(443)),
            ("example.org", None),
        ];
        let plan = Plan::for_hosts(listed.into_iter());
        let expected = ["127.0.0.1:5432", "[::1]:5432"].map(|text| text.parse().unwrap());
        assert_eq!(plan.forwards(), expected);
        assert_eq!(plan.direct, ["localhost", "127.0.0.1", "::1", "0.0.0.0"]);
    }

    #[test]
    fn a_loopback_host_without_a_port_goes_through_the_proxy() {
        let plan = Plan::for_hosts([("127.0.0.1", None)].into_iter());
        assert_eq!(plan.forwards(), []);
        assert_eq!(plan.direct, ["::1", "0.0.0.0"]);
    }
}
