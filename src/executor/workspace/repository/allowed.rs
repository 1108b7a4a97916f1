//! The settings and variables that git gets outside the sandbox, and the settings that are commands, as
//! `risk-classes/git.toml` lists them.

use std::sync::LazyLock;

use glob::Pattern;
use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Lists {
    settings: Vec<String>,
    commands: Vec<String>,
    variables: Vec<String>,
    loaders: Vec<String>,
    program_folders: Vec<String>,
}

/// A list that cannot be read allows nothing.
static LISTS: LazyLock<Lists> =
    LazyLock::new(|| toml::from_str(include_str!("../../../../risk-classes/git.toml")).unwrap_or_default());
static SETTINGS: LazyLock<Vec<Pattern>> = LazyLock::new(|| patterns(&LISTS.settings));
static COMMANDS: LazyLock<Vec<Pattern>> = LazyLock::new(|| patterns(&LISTS.commands));
static VARIABLES: LazyLock<Vec<Pattern>> = LazyLock::new(|| patterns(&LISTS.variables));
static LOADERS: LazyLock<Vec<Pattern>> = LazyLock::new(|| patterns(&LISTS.loaders));

fn patterns(list: &[String]) -> Vec<Pattern> {
    list.iter().filter_map(|text| Pattern::new(text).ok()).collect()
}

pub fn is_allowed_setting(key: &str) -> bool {
    SETTINGS.iter().any(|pattern| pattern.matches(key))
}

pub fn is_command(key: &str) -> bool {
    COMMANDS.iter().any(|pattern| pattern.matches(key))
}

pub fn is_allowed_variable(name: &str) -> bool {
    let is_among = |list: &[Pattern]| list.iter().any(|pattern| pattern.matches(name));
    if name.starts_with("GIT_") { is_among(&VARIABLES) } else { !is_among(&LOADERS) }
}

pub fn program_folders() -> &'static [String] {
    &LISTS.program_folders
}
