//! Short identifiers that a person can type, such as `p42` and `s7`, and the UUID of the home in which
//! they count. They name things and authorise nothing.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Code, Fault, random};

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

/// Changes that a call hands to the gate at one time. A job does so again and again, and numbers them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Batch {
    pub of: ProposalId,
    pub part: u32,
}

/// As in `p12` for part 0, and `p12-3`.
impl fmt::Display for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.part == 0 { self.of.fmt(f) } else { write!(f, "{}-{}", self.of, self.part) }
    }
}

impl FromStr for Batch {
    type Err = Fault;

    fn from_str(text: &str) -> Result<Self, Fault> {
        let (of, part) = text.split_once('-').unwrap_or((text, "0"));
        Ok(Self { of: of.parse()?, part: part.parse().map_err(|_| Fault::new(Code::NotFound, "no such part"))? })
    }
}

/// Tells one home's `p12` from another's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(into = "String", try_from = "String")]
#[schemars(extend("format" = "uuid"))]
pub struct HomeId(Uuid);

impl HomeId {
    /// `Uuid::new_v4` would panic where the system gives no random bytes.
    pub fn generate() -> Result<Self, Fault> {
        Ok(Self(uuid::Builder::from_random_bytes(random()?).into_uuid()))
    }
}

impl TryFrom<String> for HomeId {
    type Error = uuid::Error;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse().map(Self)
    }
}

impl From<HomeId> for String {
    fn from(id: HomeId) -> Self {
        id.0.to_string()
    }
}
