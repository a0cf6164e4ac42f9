//! Writes a Seatbelt profile for a policy. No path is ever part of its text: each is a parameter.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;

use anyhow::Result;

use super::regex::{self, Spelling};
use crate::confine::Mode;
use crate::confine::direct::{self, OwnPlaces, reaches_into, unenforceable};
use crate::policy::{Effect, PROTECTED_NAMES, Pattern, Policy, Segment};

const BASE: &str = include_str!("base.sb");

/// Name look-ups and the network's configuration.
const OPEN_NETWORK: &str = r#"(allow system-socket)
(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder"))
(allow network-bind network-inbound (local ip "*:*"))
(allow mach-lookup
  (global-name "com.apple.dnssd.service")
  (global-name "com.apple.networkd")
  (global-name "com.apple.ocspd")
  (global-name "com.apple.SystemConfiguration.configd")
  (global-name "com.apple.SystemConfiguration.DNSConfiguration"))
"#;

/// The files of a git directory that name programs. Seatbelt cannot vet, so they stay as they are.
const GIT_CONTROLS: [&str; 5] = [
    "hooks",
    "config",
    "config.worktree",
    "commondir",
    "info/attributes",
];

pub enum Reach {
    Open,
    /// Only these ports of loopback: the proxy's, and those that the policy lists.
    Ports(Vec<u16>),
}

pub struct SandboxProfile {
    pub text: String,
    parameters: Vec<OsString>,
    /// Makes a rule's reports recognisable as this session's.
    tagged: String,
}

pub fn build(
    policy: &Policy,
    places: &OwnPlaces,
    network: &Reach,
    tag: &str,
) -> Result<SandboxProfile> {
    ensure_nothing_to_ask(policy)?;
    let tagged = format!("(with message \"{tag}\")");
    let mut profile = SandboxProfile {
        text: format!("(version 1)\n(deny default {tagged})\n{BASE}"),
        parameters: Vec::new(),
        tagged,
    };
    // From the lowest precedence to the highest.
    profile.grant(policy)?;
    profile.protect(policy)?;
    profile.restrict(policy)?;
    profile.open_own_places(places);
    profile.connect(policy, network);
    Ok(profile)
}

fn ensure_nothing_to_ask(policy: &Policy) -> Result<()> {
    let asks = patterns_with_rule(policy, &[Effect::Ask]);
    for (pattern, rule) in asks.filter(|(pattern, _)| !pattern.root.starts_with(policy.repo())) {
        let overlaps = |root: &Path| reaches_into(pattern, root) || policy.asks(root).is_some();
        if direct::grants(policy).any(|grant| overlaps(&grant.pattern.root)) {
            let why = "outside the repo it cannot hold a write";
            return Err(unenforceable(Mode::Seatbelt, rule, why));
        }
    }
    Ok(())
}

impl SandboxProfile {
    /// The arguments for `-D`.
    pub fn definitions(&self) -> impl Iterator<Item = OsString> {
        self.parameters.iter().enumerate().map(|(number, value)| {
            let mut definition = OsString::from(format!("P{number}="));
            definition.push(value);
            definition
        })
    }

    fn grant(&mut self, policy: &Policy) -> Result<()> {
        let mut granted: Vec<Pattern> = direct::grants(policy)
            .map(|it| it.pattern.clone())
            .collect();
        granted.extend(direct::git_state(policy).into_iter().map(Pattern::literal));
        let filters = self.patterns(&granted, Spelling::Exact)?;
        self.rule("allow file-write*", &filters);
        let missing = granted.iter().flat_map(|it| it.root.ancestors().skip(1));
        let missing: BTreeSet<&Path> = missing.filter(|dir| !dir.exists()).collect();
        for dir in missing {
            let dir = self.path("literal", dir);
            let filter = format!("(require-all {dir} (vnode-type DIRECTORY))");
            self.rule("allow file-write-create", &[filter]);
        }
        Ok(())
    }

    fn protect(&mut self, policy: &Policy) -> Result<()> {
        use Effect::*;
        let is_named = |pattern: &&Pattern| policy.grants().any(|grant| grant.pattern == **pattern);
        let mut protected: Vec<Pattern> = patterns(policy, &[Protect, VetClaudeState])
            .chain(patterns(policy, &[ProtectUnlessNamed]).filter(|it| !is_named(it)))
            .cloned()
            .collect();
        for dir in &policy.working_dirs()[1..] {
            let in_git = GIT_CONTROLS.map(|name| format!(".git/**/{name}"));
            let names = PROTECTED_NAMES
                .iter()
                .copied()
                .chain(in_git.iter().map(String::as_str));
            protected.extend(names.map(|name| Pattern::floating(dir, &segments(name))));
        }
        for dir in policy.outside_git_dirs() {
            let names = GIT_CONTROLS.iter();
            protected.extend(names.map(|name| Pattern::floating(dir, &segments(name))));
        }
        let unprotected = self.patterns(patterns(policy, &[Unprotect]), Spelling::Exact)?;
        self.deny("file-write*", &protected, &unprotected)?;

        let hidden: Vec<Pattern> = patterns(policy, &[BuiltinHide]).cloned().collect();
        let uncovered = self.patterns(patterns(policy, &[Uncover, Unprotect]), Spelling::Exact)?;
        self.deny_reading(&hidden, &uncovered)?;
        self.deny("file-write*", &hidden, &uncovered)
    }

    fn restrict(&mut self, policy: &Policy) -> Result<()> {
        use Effect::*;
        let narrowed: Vec<Pattern> = patterns(policy, &[Narrowed]).cloned().collect();
        let within = self.patterns(patterns(policy, &[Within]), Spelling::Exact)?;
        self.deny("file-write*", &narrowed, &within)?;

        // The mirror judges writes in the repo, so its real path is closed as a whole.
        let mut closed: Vec<Pattern> = patterns(policy, &[Private, Own, Hide, ReadOnly, Deny])
            .filter(|pattern| !pattern.root.starts_with(policy.repo()))
            .cloned()
            .collect();
        closed.push(Pattern::literal(policy.repo()));
        self.deny("file-write*", &closed, &[])?;
        let hidden: Vec<Pattern> = patterns(policy, &[Private, Hide]).cloned().collect();
        self.deny_reading(&hidden, &[])
    }

    /// Last, because some of them lie in the state directory.
    fn open_own_places(&mut self, places: &OwnPlaces) {
        let view = self.path("subpath", &places.view);
        let temp = self.path("subpath", &places.temp);
        let channel = self.path("subpath", &places.channel);
        let brief = self.path("literal", &places.brief);
        self.rule(
            "allow file-read-data",
            &[view.clone(), channel.clone(), brief],
        );
        // The mirror's requests carry no pid, so these reports are what names the callers.
        let reported = format!("allow file-write* (with report) {}", self.tagged);
        self.rule(&reported, std::slice::from_ref(&view));
        self.rule("allow file-write*", std::slice::from_ref(&temp));
        self.rule("allow file-write-data", &[channel]);
        self.rule("allow network-bind network-outbound", &[temp]);
        let terminals: Vec<String> = places
            .terminals
            .iter()
            .map(|it| self.path("literal", it))
            .collect();
        self.rule("allow file-write-data file-ioctl", &terminals);
        self.rule("deny file-ioctl", &["(ioctl-command TIOCSTI)".to_owned()]);
    }

    fn connect(&mut self, policy: &Policy, network: &Reach) {
        let sockets = policy.sockets().iter();
        let mut reachable: Vec<String> = sockets.map(|it| self.path("literal", it)).collect();
        match network {
            Reach::Open => self.text += OPEN_NETWORK,
            Reach::Ports(ports) => {
                reachable.extend(
                    ports
                        .iter()
                        .map(|port| format!("(remote tcp \"localhost:{port}\")")),
                );
            }
        }
        self.rule("allow network-outbound", &reachable);
    }

    /// Also keeps the directories above from being moved away with what is denied inside.
    fn deny(&mut self, operation: &str, denied: &[Pattern], exceptions: &[String]) -> Result<()> {
        let filters = self.patterns(denied, Spelling::Any)?;
        let action = format!("deny {operation} {}", self.tagged);
        self.rule(&action, &but_for(&filters, exceptions));

        let above = |it: &'_ Pattern| usize::from(it.is_literal());
        let ancestors = denied
            .iter()
            .flat_map(|it| it.root.ancestors().skip(above(it)));
        let ancestors: BTreeSet<&Path> = ancestors.collect();
        let filters: Vec<String> = ancestors
            .iter()
            .map(|dir| self.path("literal", dir))
            .collect();
        let action = format!("deny file-write-unlink {}", self.tagged);
        self.rule(&action, &but_for(&filters, exceptions));
        Ok(())
    }

    /// A hidden directory can still be listed.
    fn deny_reading(&mut self, hidden: &[Pattern], exceptions: &[String]) -> Result<()> {
        let filters = self.patterns(hidden, Spelling::Any)?;
        let exceptions = [exceptions, &["(vnode-type DIRECTORY)".to_owned()]].concat();
        let action = format!("deny file-read-data {}", self.tagged);
        self.rule(&action, &but_for(&filters, &exceptions));
        Ok(())
    }

    /// Leaves out a rule with no filter, which would match everything.
    fn rule(&mut self, action: &str, filters: &[String]) {
        if !filters.is_empty() {
            self.text += &format!("({action} {})\n", filters.join(" "));
        }
    }

    fn patterns<'a>(
        &mut self,
        patterns: impl IntoIterator<Item = &'a Pattern>,
        spelling: Spelling,
    ) -> Result<Vec<String>> {
        let filter = |pattern| Ok(self.filter("regex", regex::covering(pattern, spelling)?.into()));
        patterns.into_iter().map(filter).collect()
    }

    fn path(&mut self, kind: &str, path: &Path) -> String {
        self.filter(kind, path.into())
    }

    fn filter(&mut self, kind: &str, value: OsString) -> String {
        let known = self.parameters.iter().position(|it| *it == value);
        let number = known.unwrap_or_else(|| {
            self.parameters.push(value);
            self.parameters.len() - 1
        });
        format!("({kind} (param \"P{number}\"))")
    }
}

fn but_for(filters: &[String], exceptions: &[String]) -> Vec<String> {
    if filters.is_empty() || exceptions.is_empty() {
        return filters.to_vec();
    }
    let (filters, exceptions) = (filters.join(" "), exceptions.join(" "));
    vec![format!(
        "(require-all (require-any {filters}) (require-not (require-any {exceptions})))"
    )]
}

fn patterns<'a>(policy: &'a Policy, effects: &'a [Effect]) -> impl Iterator<Item = &'a Pattern> {
    patterns_with_rule(policy, effects).map(|(pattern, _)| pattern)
}

fn patterns_with_rule<'a>(
    policy: &'a Policy,
    effects: &'a [Effect],
) -> impl Iterator<Item = (&'a Pattern, &'a str)> {
    let clauses = policy
        .clauses()
        .iter()
        .filter(|it| effects.contains(&it.effect));
    clauses.map(|clause| (&clause.pattern, clause.rule.text.as_str()))
}

fn segments(pattern: &str) -> Vec<Segment> {
    let segment = |name: &str| match name {
        "**" => Segment::AnyDepth,
        _ => Segment::Glob(name.as_bytes().into()),
    };
    pattern.split('/').map(segment).collect()
}
