//! Declared commands. The program is the policy's choice, and each argument is checked.

use regex::Regex;

#[derive(Debug)]
pub struct Command {
    pub description: String,
    pub run: Vec<String>,
    pub fallback: Option<String>,
    pub cwd: Option<String>,
    pub(super) args: Option<Whole>,
    pub(super) arg_count: Option<usize>,
    pub(super) tests: Option<Whole>,
}

/// A regular expression that must match all of a text.
#[derive(Debug)]
pub struct Whole(Regex);

impl Whole {
    pub(super) fn new(pattern: &str) -> Result<Self, String> {
        // Parsed alone first, so that it cannot close our group.
        Regex::new(pattern)
            .and_then(|_| Regex::new(&format!("^(?:{pattern})$")))
            .map(Self)
            .map_err(|error| error.to_string().lines().last().unwrap_or_default().into())
    }

    pub fn matches(&self, text: &str) -> bool {
        self.0.is_match(text)
    }
}

impl Command {
    /// Says what is wrong with the arguments. They may be payloads, so it quotes none.
    pub fn check(&self, words: &[String]) -> Result<(), String> {
        if let Some(wanted) = self.arg_count.filter(|wanted| *wanted != words.len()) {
            return Err(format!("takes exactly {}", crate::call::count(wanted, "argument")));
        }
        match (&self.args, words.iter().position(|word| !self.args.as_ref().is_some_and(|args| args.matches(word)))) {
            (_, None) => Ok(()),
            (None, Some(_)) => Err("takes no argument".into()),
            (Some(args), Some(index)) => {
                Err(format!("does not take argument {}: each must match {}", index + 1, args.0))
            }
        }
    }

    /// Whether success with these arguments means that the tests passed.
    pub fn runs_all_tests(&self, words: &[String]) -> bool {
        self.tests.as_ref().is_some_and(|tests| words.iter().all(|word| tests.matches(word)))
    }
}
