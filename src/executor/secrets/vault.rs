//! Stored secrets. The executor attaches each only for its own hosts, and scrubs all from replies.

use std::collections::BTreeMap;
use std::path::PathBuf;

use parking_lot::RwLock;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

use super::forms::Forms;
use crate::call::{Code, Context, Destination, Fault, Json, Result, pattern};
use crate::home::{Home, Key, write_durably};

/// Shorter ones could not be told from ordinary text.
const SECRET_BYTES: std::ops::RangeInclusive<usize> = 6..=16384;

pub struct Vault {
    file: PathBuf,
    /// The broker's own keys.
    keys: Vec<String>,
    stored: RwLock<Stored>,
}

struct Stored {
    secrets: BTreeMap<String, NewSecret>,
    forms: Forms,
}

/// It has no `Debug`, so that it cannot be logged.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewSecret {
    pub name: String,
    pub value: String,
    /// Hosts, or URL prefixes, that it is attached for.
    #[serde(default)]
    pub hosts: Vec<String>,
    /// The header, with `{}` for the value. `Authorization: Bearer {}` by default.
    #[serde(default)]
    pub header: Option<String>,
}

/// A secret without its value.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct SecretInfo {
    pub name: String,
    pub hosts: Vec<String>,
    pub header: String,
}

impl NewSecret {
    fn template(&self) -> &str {
        self.header.as_deref().unwrap_or("Authorization: Bearer {}")
    }

    fn as_header(&self) -> Option<(String, String)> {
        let (name, value) = self.template().split_once(':').filter(|(_, value)| value.contains("{}"))?;
        Some((name.trim().into(), value.trim().replace("{}", &self.value)))
    }

    fn is_for(&self, destination: &Destination) -> bool {
        self.hosts.iter().any(|host| destination.matches(host))
    }

    fn checked(mut self) -> Result<Self, String> {
        let is_header = |(name, value): (String, String)| {
            reqwest::header::HeaderName::try_from(name).is_ok() && reqwest::header::HeaderValue::try_from(value).is_ok()
        };
        crate::call::check_name(&self.name)?;
        if !SECRET_BYTES.contains(&self.value.len()) {
            return Err("a secret is 6 to 16,384 bytes long".into());
        }
        if !self.hosts.is_empty() && !self.as_header().is_some_and(is_header) {
            return Err("the header must look like `X-Api-Key: {}`, and the value must fit on one line".into());
        }
        self.hosts = self.hosts.iter().map(|host| pattern::check(host)).collect::<Result<_, _>>()?;
        Ok(self)
    }
}

impl Vault {
    pub(super) fn forms(&self) -> Forms {
        self.stored.read().forms.clone()
    }

    pub fn open(home: &Home) -> Result<Self> {
        let file = home.path().join("secrets.json");
        let secrets = match std::fs::read(&file) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => BTreeMap::new(),
            read => serde_json::from_slice(&read.or_fault(Code::StoreFailed, file.display())?)
                .map_err(|_| Fault::new(Code::StoreFailed, format!("{} is damaged", file.display())))?,
        };
        let keys = Key::ALL.into_iter().map(|key| home.seed(key).map(hex::encode)).collect::<Result<Vec<_>>>()?;
        Ok(Self { stored: RwLock::new(Stored::new(secrets, &keys)?), file, keys })
    }

    pub fn set(&self, secret: NewSecret) -> Result<Vec<SecretInfo>> {
        let secret = secret.checked().map_err(|why| Fault::new(Code::InvalidRequest, why))?;
        self.change(|secrets| drop(secrets.insert(secret.name.clone(), secret)))
    }

    pub fn remove(&self, name: &str) -> Result<Vec<SecretInfo>> {
        self.value(name)?;
        self.change(|secrets| drop(secrets.remove(name)))
    }

    fn change(&self, edit: impl FnOnce(&mut BTreeMap<String, NewSecret>)) -> Result<Vec<SecretInfo>> {
        let mut stored = self.stored.write();
        let mut secrets = stored.secrets.clone();
        edit(&mut secrets);
        let new = Stored::new(secrets, &self.keys)?;
        write_durably(&self.file, Json::of(&new.secrets).text().as_bytes())?;
        *stored = new;
        drop(stored);
        Ok(self.list())
    }

    pub fn list(&self) -> Vec<SecretInfo> {
        let describe = |secret: &NewSecret| SecretInfo {
            name: secret.name.clone(),
            hosts: secret.hosts.clone(),
            header: secret.template().into(),
        };
        self.stored.read().secrets.values().map(describe).collect()
    }

    pub(in crate::executor) fn value(&self, name: &str) -> Result<String> {
        let missing =
            || Fault::new(Code::NotFound, format!("no secret is called `{name}`: see `grantgate secret set`"));
        self.stored.read().secrets.get(name).map(|secret| secret.value.clone()).ok_or_else(missing)
    }

    /// Whether the operator stored a secret for it, which makes it known.
    pub(in crate::executor) fn serves(&self, destination: &Destination) -> bool {
        destination.kind != Destination::EMAIL
            && self.stored.read().secrets.values().any(|secret| secret.is_for(destination))
    }

    /// The headers to attach. None goes in the clear, unless its host was named with its port.
    pub fn for_url(&self, url: &Url) -> Vec<(String, String)> {
        if url.scheme() != "https" && url.port().is_none() {
            return Vec::new();
        }
        let destination = Destination::url(url);
        let stored = self.stored.read();
        stored.secrets.values().filter(|secret| secret.is_for(&destination)).filter_map(NewSecret::as_header).collect()
    }

    pub fn scrub(&self, bytes: &[u8]) -> Vec<u8> {
        self.stored.read().forms.scrub(bytes)
    }
}

impl Stored {
    fn new(secrets: BTreeMap<String, NewSecret>, keys: &[String]) -> Result<Self> {
        let forms = Forms::of(secrets.values().map(|secret| &secret.value).chain(keys))?;
        Ok(Self { secrets, forms })
    }
}
