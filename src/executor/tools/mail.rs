//! `mail_send`. Every recipient is a target, and each attachment is judged as a read.

use std::io::Read;

use lettre::Message;
use lettre::message::header::ContentType;
use lettre::message::{Attachment, Mailbox, MultiPart, SinglePart};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Action, Arguments, Words, fs};
use crate::call::{
    Access, Code, Context, Destination, Digest, Facts, Fault, Format, Outward, Preview, Result, has_link,
};
use crate::executor::workspace::{View, io_fault, shown};
use crate::executor::{Done, Run, Scope, smtp};
use crate::policy::{Limit, Mail, Network};

const MAX_RECIPIENTS: usize = 100;

/// Send a plain-text e-mail from the person's account. It usually needs their approval.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MailSend {
    /// An address, or a list of them.
    to: Words,
    cc: Option<Words>,
    bcc: Option<Words>,
    subject: String,
    body: String,
    /// Paths of files in the workspace.
    attachments: Option<Words>,
}

struct Letter {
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
    fn prepare(self, scope: &Scope, facts: &mut Facts) -> Result<Box<dyn Action>> {
        let (view, invalid) = (&scope.view, |why: &str| Fault::new(Code::InvalidArguments, why));
        let [to, cc, bcc] = [Some(self.to), self.cc, self.bcc].map(Words::list);
        if !(1..=MAX_RECIPIENTS).contains(&(to.len() + cc.len() + bcc.len())) {
            return Err(invalid("a mail has 1 to 100 recipients"));
        }
        let recipients = [mailboxes("to", to)?, mailboxes("cc", cc)?, mailboxes("bcc", bcc)?];
        let everyone: Vec<_> = recipients.iter().flatten().collect();
        check_size(view, self.body.len() as u64)?;
        if self.subject.len() > 2000 || self.subject.contains(char::is_control) {
            return Err(invalid("`subject` must be one line of at most 2,000 bytes"));
        }
        let attachments = read_attachments(view, Words::list(self.attachments), self.body.len(), facts);
        let names: Vec<_> = everyone.iter().map(ToString::to_string).collect();
        let texts = [&self.subject, &self.body].into_iter().chain(&names).map(String::as_bytes);
        let files = attachments.iter().flatten().flat_map(|(path, bytes)| [path.as_bytes(), bytes]);
        let parts: Vec<_> = texts.chain(files).collect();
        let detector = scope.executor.detector(view);
        facts.set_outward(Outward {
            destinations: everyone.iter().map(|mailbox| Destination::email(mailbox.email.as_ref())).collect(),
            credential: parts.iter().find_map(|part| detector.find(part)),
            has_link: [&self.subject, &self.body].iter().any(|text| has_link(text)),
            bytes: parts.iter().map(|part| part.len() as u64).sum(),
            ..Outward::default()
        });
        let attachments = attachments?;
        let unset = || Fault::new(Code::MailFailed, "no mail server is set: the person can add `[mail]` to the policy");
        let server = view.policy.outward().mail.clone().ok_or_else(unset)?;
        let files: Vec<_> = attachments.iter().map(|(path, bytes)| (path, Digest::of(bytes))).collect();
        facts.state = Digest::of_value(&(&server.host, &server.from, files));
        let network = view.policy.network().clone();
        Ok(Box::new(Letter { server, network, recipients, subject: self.subject, body: self.body, attachments }))
    }
}

fn mailboxes(field: &str, written: Vec<String>) -> Result<Vec<Mailbox>> {
    let is_plain = |mailbox: &Mailbox| {
        Destination::parse(Destination::EMAIL, mailbox.email.as_ref()).is_some()
            && !mailbox.name.as_ref().is_some_and(|name| name.contains(|c: char| c.is_control() || c == '@'))
    };
    let parse = |(index, text): (usize, String)| {
        let why = format!("`{field}`: entry {} is not one plain e-mail address", index + 1);
        let mailbox = Some(text).filter(|text| text.len() <= 512).and_then(|text| text.parse().ok());
        mailbox.filter(is_plain).ok_or_else(|| Fault::new(Code::InvalidArguments, why))
    };
    written.into_iter().enumerate().map(parse).collect()
}

fn read_attachments(view: &View, paths: Vec<String>, body: usize, facts: &mut Facts) -> Result<Vec<(String, Vec<u8>)>> {
    let located: Vec<_> = paths.iter().map(|path| fs::target(view, path, true, Access::Read, facts)).collect();
    let (limit, mut size, mut attachments) = (view.policy.bytes(Limit::MailMib), body as u64, Vec::new());
    for real in located {
        let (real, mut bytes) = (real?, Vec::new());
        fs::open(view, &real)?
            .0
            .take(limit.saturating_sub(size) + 1)
            .read_to_end(&mut bytes)
            .map_err(io_fault(&real))?;
        size += bytes.len() as u64;
        attachments.push((shown(&real), bytes));
    }
    check_size(view, size).map(|()| attachments)
}

fn check_size(view: &View, size: u64) -> Result<()> {
    let limit = view.policy.bytes(Limit::MailMib);
    match size <= limit {
        true => Ok(()),
        false => Err(Fault::new(Code::TooLarge, format!("a mail holds at most {} MiB", limit >> 20))),
    }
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

    fn perform(self: Box<Self>, run: &Run) -> Result<Done> {
        let (server, network) = (self.server.clone(), self.network.clone());
        let message = self.message()?;
        smtp::send(&server, &network, &run.executor.vault, &message, run.cancel)?;
        let recipients: Vec<_> = message.envelope().to().iter().map(ToString::to_string).collect();
        Ok(Done::succeeded(&serde_json::json!({ "sent_to": recipients })))
    }
}
