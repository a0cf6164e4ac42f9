//! Held state and caches are told of by directory.

use std::path::Path;

/// The directory under which held state and caches are summed up: the program's own, as a rule.
pub fn held_group<'p>(path: &'p Path, home: &Path) -> Option<&'p Path> {
    const SHARED: [&str; 6] = [
        ".cache",
        ".config",
        ".local",
        ".local/share",
        ".local/state",
        "go",
    ];
    let is_shared = |dir: &Path| dir == home || SHARED.iter().any(|it| dir == home.join(it));
    match path.starts_with(home) {
        true if is_shared(path) => None,
        true => path
            .ancestors()
            .find(|it| it.parent().is_some_and(is_shared)),
        false => path.parent(),
    }
}
