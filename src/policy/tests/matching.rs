use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use gix_glob::wildmatch::Mode;

use super::*;
use crate::policy::fold::{Folding, fold, folding_root};
use crate::policy::index::Index;
use crate::policy::pattern::{Pattern, Written};
use crate::policy::trie::{Relation, Trie};

#[test]
fn each_spelling_of_a_restriction_holds_from_a_subdirectory() {
    let mut site = Site::new();
    site.around.cwd = site.path("src");
    site.load("--deny ./x")
        .refuses("src/x src/x/y")
        .allows("x src/y/x");
    site.load("--deny ../x").refuses("x").allows("src/x");
    for bare in ["x", "x/", "**/x"] {
        site.load(&format!("--deny {bare}"))
            .refuses("x a/b/x a/x/c")
            .allows("xx a/y");
    }
    site.load("--deny a/*/x")
        .refuses("a/b/x")
        .allows("a/x a/b/c/x src/a/b/x");
    site.load("--deny a/**")
        .refuses("a/b a/b/c")
        .gives(Outcome::Allow, Act::PlaceDirectory, "a");
    site.load("--deny k?y.[pq]em")
        .refuses("d/key.pem kay.qem")
        .allows("key.rem ky.pem");
    site.load("--deny {a,b}").refuses("{a,b}").allows("a b");
}

#[test]
fn the_repos_own_path_is_never_a_pattern() {
    for name in [
        "app[1]",
        "a*",
        "node_modules/x",
        "x/.devcontainer/x",
        "x/.claude/worktrees/w",
        "secret",
    ] {
        Site::with_repo(name)
            .load("--deny secret")
            .allows("src/x")
            .refuses("secret .envrc a/.mcp.json");
    }
}

#[test]
fn a_malformed_pattern_stops_the_start() {
    let site = Site::new();
    site.fails("--deny a[b", "never closed");
    site.fails("--deny a\\", "backslash");
    site.fails("--deny !a", "negated");
    site.fails("--deny */../a", "cannot follow a wildcard");
    site.fails("--deny=", "empty");
    site.fails(&format!("--deny {}", "a*".repeat(33)), "stars");
    site.fails("--deny /src/a.rs", "write ./src/a.rs");
    site.load("--deny /no/such/path");
}

#[test]
fn the_pattern_for_a_path_names_that_path_alone() {
    let site = Site::new();
    let policy = site.load("").policy;
    for name in [
        &b"a[1]*?\\.rs"[..],
        b"~",
        b"~x/y",
        b"!x",
        b"-x",
        b"\xff\n",
        b"../b[c]",
    ] {
        let path = site
            .around
            .path(OsStr::from_bytes(&[b"./", name].concat()), &site.repo);
        let path = crate::policy::real_path(&path).unwrap();
        assert_eq!(
            policy
                .locate(policy.pattern_for(&path), &site.repo)
                .unwrap(),
            path
        );
    }
}

/// The trie, with its tables of globs, against git's matcher on each pattern in turn.
#[test]
fn many_patterns_at_once_agree_with_each_alone() {
    let mut random = fastrand::Rng::with_seed(4);
    let mut join = |pieces: &[&str], most| {
        let count = random.usize(1..=most);
        (0..count)
            .map(|_| pieces[random.usize(..pieces.len())])
            .collect::<Vec<_>>()
            .join("/")
    };
    let globs = [
        "a", "ab", "b", "*", "**", "a*", "*b", "*a*", "?", "?b", "[ab]", "[!a]*", "a*b", "*ba*b",
        "\\*",
    ];
    for _ in 0..40 {
        let patterns: Vec<String> = (0..50).map(|_| join(&globs, 3)).collect();
        let mut trie = Trie::new();
        for (number, text) in patterns.iter().enumerate() {
            let pattern = Pattern::beneath(
                "/".as_ref(),
                &Written::parse(text.as_ref()).unwrap().segments,
            );
            trie.insert(&pattern, (number as u8, 0), |name| name.into());
        }
        for _ in 0..50 {
            let path = join(&["a", "b", "ab", "ba", "abab", "bab", "*", "c"], 4);
            let names: Vec<&[u8]> = path.split('/').map(str::as_bytes).collect();
            let mut covered = [false; 50];
            trie.walk(&names, |(number, _), relation| {
                covered[usize::from(number)] |= matches!(relation, Relation::Covered { .. })
            });
            for (pattern, covered) in patterns.iter().zip(covered) {
                let matches = |depth| {
                    gix_glob::wildmatch(
                        pattern.as_str().into(),
                        names[..depth].join(&b'/').as_slice().into(),
                        Mode::NO_MATCH_SLASH_LITERAL,
                    )
                };
                assert_eq!(
                    covered,
                    (1..=names.len()).any(matches),
                    "{pattern} on {path}"
                );
            }
        }
    }
}

#[test]
fn rules_fold_only_where_the_disk_does() {
    let site = Site::new();
    let mut loaded = site.load("--deny .env --deny café --deny STRASSE* --write ~/out");
    let variants = ".ENV cafe\u{301} CAFÉ straße1 .e\u{200c}nv .Claude/Settings.JSON";
    assert_eq!(
        folding_root(&site.repo).is_some(),
        site.path("SRC").exists()
    );

    let clauses = loaded.policy.clauses().to_vec();
    loaded.policy.index = Arc::new(Index::new(clauses.clone(), Folding::default()));
    loaded.allows(variants);
    loaded.policy.index = Arc::new(Index::new(
        clauses,
        Folding::beneath(vec![site.repo.clone()]),
    ));
    loaded
        .refuses(variants)
        .refuses("~/OUT")
        .gives(Outcome::Deny, Act::CreateFile, ".GIT/Hooks/x")
        .allows("A a cafe .git/HEAD ~/out");
    assert_eq!(fold(b"A\xffB"), b"a\xffb");
}
