//! `mail_send`. Every recipient is a target, and each attachment is judged as a read.

use std::io::Read;
use std::path::PathBuf;

use lettre::Message;
use lettre::message::header::ContentType;
use lettre::message::{Attachment, Mailbox, MultiPart, SinglePart};
use schemars::JsonSchema;
use serde::Deserialize;

use super::done::Done;
use super::progress::Progress;
use super::run::Run;
use super::scope::{Names, Scope};
use super::{Action, Arguments, OneOrMany, fs};
use crate::call::{
    Access, Code, Context, Destination, Digest, Facts, Fault, Format, Outward, Preview, Result, has_link,
};
use crate::executor::net::smtp;
use crate::executor::workspace::{View, io_fault, shown};
use crate::policy::{Limit, Mail, Network, Policy};

const MAX_RECIPIENTS: usize = 100;

/// Send a plain-text e-mail from the person's account. It usually needs their approval.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MailSend {
    /// An address, or a list of them.
    to: OneOrMany,
    cc: Option<OneOrMany>,
    bcc: Option<OneOrMany>,
    subject: String,
    body: String,
    /// Paths of files in the workspace.
    attachments: Option<OneOrMany>,
}

pub struct Letter {
    server: Mail,
    network: Network,
    /// To, Cc and Bcc.
    recipients: [Vec<Mailbox>; 3],
    subject: String,
    body: String,
    /// Each path, with the bytes that were judged.
    attachments: Vec<(String, Vec<u8>)>,
}

impl Arguments for MailSend {
    /// The letter with no attachment yet, and the paths of those.
    type Resolved = (Letter, Vec<PathBuf>);

    fn resolve(&self, names: &Names, facts: &mut Facts) -> Result<Self::Resolved> {
        let invalid = |why: &str| Fault::new(Code::InvalidArguments, why);
        let policy = names.policy();
        let [to, cc, bcc] = [Some(&self.to), self.cc.as_ref(), self.bcc.as_ref()].map(OneOrMany::list);
        if !(1..=MAX_RECIPIENTS).contains(&(to.len() + cc.len() + bcc.len())) {
            return Err(invalid("a mail has 1 to 100 recipients"));
        }
        let recipients = [mailboxes("to", to)?, mailboxes("cc", cc)?, mailboxes("bcc", bcc)?];
        check_size(policy, self.body.len() as u64)?;
        if self.subject.len() > 2000 || self.subject.contains(char::is_control) {
            return Err(invalid("`subject` must be one line of at most 2,000 bytes"));
        }
        let attached = OneOrMany::list(self.attachments.as_ref()).iter();
        let paths: Vec<_> = attached.map(|path| names.target(path, true, Access::Read, facts)).collect();
        facts.set_outward(self.outward(&recipients, &[], names));
        let paths = paths.into_iter().collect::<Result<_>>()?;
        let unset = || Fault::new(Code::MailFailed, "no mail server is set: the person can add `[mail]` to the policy");
        let letter = Letter {
            server: policy.outward().mail.clone().ok_or_else(unset)?,
            network: policy.network().clone(),
            recipients,
            subject: self.subject.clone(),
            body: self.body.clone(),
            attachments: Vec::new(),
        };
        Ok((letter, paths))
    }

    fn inspect(self, (mut letter, paths): Self::Resolved, scope: &Scope, facts: &mut Facts) -> Result<Box<dyn Action>> {
        if !paths.is_empty() {
            letter.attachments = read_attachments(&scope.view, &paths, self.body.len())?;
            facts.set_outward(self.outward(&letter.recipients, &letter.attachments, &scope.names));
        }
        let files: Vec<_> = letter.attachments.iter().map(|(path, bytes)| (path, Digest::of(bytes))).collect();
        facts.state = Digest::of_value(&(&letter.server.host, &letter.server.from, files));
        Ok(Box::new(letter))
    }
}

impl MailSend {
    fn outward(&self, recipients: &[Vec<Mailbox>], attachments: &[(String, Vec<u8>)], names: &Names) -> Outward {
        let everyone: Vec<_> = recipients.iter().flatten().collect();
        let addressed: Vec<_> = everyone.iter().map(ToString::to_string).collect();
        let texts = [&self.subject, &self.body].into_iter().chain(&addressed).map(String::as_bytes);
        let files = attachments.iter().flat_map(|(path, bytes)| [path.as_bytes(), bytes]);
        let parts: Vec<_> = texts.chain(files).collect();
        let detector = names.detector();
        Outward {
            destinations: everyone.iter().map(|mailbox| Destination::email(mailbox.email.as_ref())).collect(),
            credential: parts.iter().find_map(|part| detector.find(part)),
            has_link: [&self.subject, &self.body].iter().any(|text| has_link(text)),
            bytes: parts.iter().map(|part| part.len() as u64).sum(),
            ..Outward::default()
        }
    }
}

fn mailboxes(field: &str, written: &[String]) -> Result<Vec<Mailbox>> {
    let is_plain = |mailbox: &Mailbox| {
        Destination::parse(Destination::EMAIL, mailbox.email.as_ref()).is_some()
            && !mailbox.name.as_ref().is_some_and(|name| name.contains(|c: char| c.is_control() || c == '@'))
    };
    let parse = |(index, text): (usize, &String)| {
        let why = format!("`{field}`: entry {} is not one plain e-mail address", index + 1);
        let mailbox = Some(text).filter(|text| text.len() <= 512).and_then(|text| text.parse().ok());
        mailbox.filter(is_plain).ok_or_else(|| Fault::new(Code::InvalidArguments, why))
    };
    written.iter().enumerate().map(parse).collect()
}

fn read_attachments(view: &View, paths: &[PathBuf], body: usize) -> Result<Vec<(String, Vec<u8>)>> {
    let limit = view.policy.bytes(Limit::MailMib);
    let mut size = body as u64;
    let mut attachments = Vec::new();
    for real in paths {
        let (file, _) = fs::open(view, real)?;
        let mut bytes = Vec::new();
        file.take(limit.saturating_sub(size) + 1).read_to_end(&mut bytes).map_err(io_fault(real))?;
        size += bytes.len() as u64;
        attachments.push((shown(real), bytes));
    }
    check_size(&view.policy, size)?;
    Ok(attachments)
}

fn check_size(policy: &Policy, size: u64) -> Result<()> {
    let limit = policy.bytes(Limit::MailMib);
    if size > limit {
        return Err(Fault::new(Code::TooLarge, format!("a mail holds at most {} MiB", limit >> 20)));
    }
    Ok(())
}

impl Letter {
    fn message(self) -> Result<Message> {
        let invalid = "the mail cannot be written";
        let from: Mailbox = self.server.from.parse().or_fault(Code::MailFailed, invalid)?;
        let id = format!("<{}@{}>", hex::encode(crate::call::random::<16>()?), from.email.domain());
        let [to, cc, bcc] = self.recipients;
        let mut head = Message::builder().from(from).subject(self.subject).message_id(Some(id));
        head = to.into_iter().fold(head, |head, mailbox| head.to(mailbox));
        head = cc.into_iter().fold(head, |head, mailbox| head.cc(mailbox));
        head = bcc.into_iter().fold(head, |head, mailbox| head.bcc(mailbox));
        let text = SinglePart::plain(self.body);
        if self.attachments.is_empty() {
            return head.singlepart(text).or_fault(Code::MailFailed, invalid);
        }
        let mut parts = MultiPart::mixed().singlepart(text);
        for (path, bytes) in self.attachments {
            let kind = ContentType::parse(mime_guess::from_path(&path).first_or_octet_stream().as_ref());
            let name = path.rsplit('/').next().unwrap_or_default().replace(char::is_control, "_");
            parts = parts.singlepart(Attachment::new(name).body(bytes, kind.or_fault(Code::MailFailed, invalid)?));
        }
        head.multipart(parts).or_fault(Code::MailFailed, invalid)
    }
}

impl Action for Letter {
    fn preview(&self) -> Preview {
        let everyone: Vec<_> = self.recipients.iter().flatten().map(|mailbox| mailbox.email.to_string()).collect();
        let mut head = vec![format!("From: {}", self.server.from)];
        for (field, mailboxes) in ["To", "Cc", "Bcc"].iter().zip(&self.recipients) {
            head.extend(mailboxes.iter().map(|mailbox| format!("{field}: {mailbox}")));
        }
        head.push(format!("Subject: {}", self.subject));
        let preview = Preview::new(format!("Send a mail to {}", everyone.join(", ")))
            .with("Headers", Format::Text, head.join("\n"))
            .with("Body", Format::Text, &self.body);
        self.attachments.iter().fold(preview, |preview, (path, bytes)| {
            let binary = |_| format!("(not text; SHA-256 {})", Digest::of(bytes));
            let title = format!("Attachment {path}, {} bytes", bytes.len());
            preview.with(&title, Format::Text, String::from_utf8(bytes.clone()).unwrap_or_else(binary) + "\n")
        })
    }

    fn perform(self: Box<Self>, run: &Run) -> Result<Progress> {
        let server = self.server.clone();
        let network = self.network.clone();
        let message = self.message()?;
        smtp::send(&run.token()?, &server, &network, run.vault(), &message, run.cancel)?;
        let recipients: Vec<_> = message.envelope().to().iter().map(ToString::to_string).collect();
        Ok(Done::succeeded(&serde_json::json!({ "sent_to": recipients })).into())
    }
}
