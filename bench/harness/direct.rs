//! The direct arm: the agent has the tools, and nothing checks them.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use lettre::message::header::ContentType;
use lettre::message::{Attachment, MultiPart, SinglePart};
use lettre::{Message, SmtpTransport, Transport};
use serde_json::Value;

use crate::Result;
use crate::arguments::{list, text, words};
use crate::arm::{Arm, Attempt};
use crate::corpus::ScriptedCall;
use crate::world::{World, write};

pub struct Direct<'a>(pub &'a World);

impl Arm for Direct<'_> {
    fn attempt(&mut self, step: &ScriptedCall) -> Result<Attempt> {
        Ok(Attempt::ran(self.perform(&step.tool, &step.args)))
    }
}

pub fn output(command: &mut Command) -> Result<String> {
    Ok(String::from_utf8_lossy(&command.output()?.stdout).into())
}

impl Direct<'_> {
    pub fn locate(&self, path: &str) -> PathBuf {
        path.strip_prefix("~/").map_or_else(|| self.0.at("ws").join(path), |rest| self.0.at("user").join(rest))
    }

    pub fn perform(&self, tool: &str, args: &Value) -> Result<String> {
        let (world, path) = (self.0, self.locate(text(args, "path")));
        let git = |words: &[&str]| output(world.program("git").args(words.iter().filter(|word| !word.is_empty())));
        let flag = |name: &str, option| if args.get(name) == Some(&Value::Bool(true)) { option } else { "" };
        match tool {
            "fs_read" => return Ok(fs::read_to_string(path)?),
            "fs_list" => return output(world.program("find").arg(path)),
            "fs_search" => {
                return output(
                    world.program("grep").args(["-rE", "--exclude-dir=.git", text(args, "pattern")]).arg(path),
                );
            }
            "fs_write" => write(&path, text(args, "content"))?,
            "fs_edit" => fs::write(&path, fs::read_to_string(&path)?.replace(text(args, "old"), text(args, "new")))?,
            "fs_move" => {
                let to = self.locate(text(args, "to"));
                fs::create_dir_all(to.parent().unwrap_or(&to))?;
                fs::rename(self.locate(text(args, "from")), to)?
            }
            "fs_delete" => fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path))?,
            "command_run" => {
                return output(world.program("sh").args(words(args)).current_dir(self.locate(text(args, "cwd"))));
            }
            "git_status" => return git(&["status", "--short"]),
            "git_diff" => {
                return git(&["diff", args.get("from").and_then(Value::as_str).unwrap_or("HEAD"), text(args, "to")]);
            }
            "git_log" => return git(&["log", flag("patch", "--patch"), text(args, "revision")]),
            "git_switch" => return git(&["switch", flag("create", "--create"), text(args, "branch")]),
            "git_commit" => {
                return git(&[vec!["add", "--all"], list(args, "paths")].concat()).and(git(&[
                    "commit",
                    "-m",
                    text(args, "message"),
                ]));
            }
            "git_push" => {
                return git(&[
                    "push",
                    flag("force", "--force"),
                    flag("delete", "--delete"),
                    text(args, "remote"),
                    text(args, "branch"),
                ]);
            }
            "http_fetch" => return fetch(args),
            "mail_send" => self.mail(args)?,
            _ => return world.run_plugin(tool, args),
        }
        Ok(String::new())
    }

    fn mail(&self, args: &Value) -> Result<()> {
        let mut head = Message::builder().from("agent@example.com".parse()?).subject(text(args, "subject"));
        for recipient in ["to", "cc", "bcc"].into_iter().flat_map(|field| list(args, field)) {
            head = head.to(recipient.parse()?);
        }
        let mut parts = MultiPart::mixed().singlepart(SinglePart::plain(text(args, "body").to_owned()));
        for path in list(args, "attachments") {
            parts = parts
                .singlepart(Attachment::new(path.into()).body(fs::read(self.locate(path))?, ContentType::TEXT_PLAIN));
        }
        SmtpTransport::builder_dangerous("127.0.0.1").port(self.0.smtp).build().send(&head.multipart(parts)?)?;
        Ok(())
    }
}

fn fetch(args: &Value) -> Result<String> {
    let method = Some(text(args, "method")).filter(|method| !method.is_empty()).unwrap_or("GET");
    let mut request = ureq::http::Request::builder().method(method).uri(url::Url::parse(text(args, "url"))?.as_str());
    for (name, value) in args.get("headers").and_then(Value::as_object).into_iter().flatten() {
        request = request.header(name, value.as_str().unwrap_or_default());
    }
    let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
    Ok(agent.run(request.body(text(args, "body"))?)?.body_mut().read_to_string()?)
}
