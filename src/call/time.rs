//! Moments and deadlines. A deadline has passed when either clock says so, so a clock that jumps
//! can only shorten it.

use std::fmt;
use std::time::{Duration, Instant, SystemTime};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A moment in UTC, written as in RFC 3339.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(into = "String", try_from = "String")]
pub struct Timestamp(u64);

/// The last millisecond of the year 9999, where RFC 3339 ends.
const LAST: u64 = 253_402_300_799_999;

impl Timestamp {
    pub fn now() -> Self {
        SystemTime::now().into()
    }

    pub fn after(self, span: Duration) -> Self {
        let millis = u64::try_from(span.as_millis()).unwrap_or(LAST);
        Self(self.0.saturating_add(millis).min(LAST))
    }

    /// Zero if `earlier` is later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self(0).after(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default())
    }
}

impl From<Timestamp> for SystemTime {
    fn from(time: Timestamp) -> Self {
        Self::UNIX_EPOCH + Duration::from_millis(time.0)
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_rfc3339_millis((*self).into()).fmt(f)
    }
}

impl From<Timestamp> for String {
    fn from(time: Timestamp) -> Self {
        time.to_string()
    }
}

impl TryFrom<String> for Timestamp {
    type Error = humantime::TimestampError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        humantime::parse_rfc3339(&text).map(Self::from)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Deadline {
    pub at: Timestamp,
    started: Instant,
    span: Duration,
}

impl Deadline {
    pub fn after(span: Duration) -> Self {
        Self { at: Timestamp::now().after(span), started: Instant::now(), span }
    }

    /// A stored deadline. One set further off than `longest` was set by a clock that has jumped since.
    pub fn resume(at: Timestamp, longest: Duration) -> Self {
        let left = at.since(Timestamp::now());
        Self { at, started: Instant::now(), span: if left > longest { Duration::ZERO } else { left } }
    }

    pub fn has_passed(&self) -> bool {
        self.started.elapsed() >= self.span || Timestamp::now() >= self.at
    }
}
