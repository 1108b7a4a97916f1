//! Short identifiers that a person can type: `p42`, `s7`. They name things and authorise nothing.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Code, Fault};

macro_rules! identifier {
    ($name:ident, $prefix:literal, $what:literal) => {
        #[derive(
            Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
        )]
        #[serde(into = "String", try_from = "String")]
        #[schemars(extend("pattern" = concat!("^", $prefix, "[0-9]{1,18}$")))]
        pub struct $name(pub i64);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, concat!($prefix, "{}"), self.0)
            }
        }

        impl FromStr for $name {
            type Err = Fault;

            fn from_str(text: &str) -> Result<Self, Fault> {
                let number = text.strip_prefix($prefix).and_then(|digits| digits.parse().ok());
                let expected = concat!("no such ", $what, ": an id looks like ", $prefix, "12");
                number.map(Self).ok_or_else(|| Fault::new(Code::NotFound, expected))
            }
        }

        impl TryFrom<String> for $name {
            type Error = Fault;

            fn try_from(text: String) -> Result<Self, Fault> {
                text.parse()
            }
        }

        impl From<$name> for String {
            fn from(id: $name) -> Self {
                id.to_string()
            }
        }
    };
}

identifier!(ProposalId, "p", "proposal");
identifier!(SessionId, "s", "session");
identifier!(MandateId, "m", "mandate");
