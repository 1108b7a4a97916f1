//! `git http-backend` over HTTPS on loopback, behind a password.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use base64::Engine;

use super::World;
use super::web::{Page, Request, Web};

pub struct GitHttp {
    pub web: Web,
    /// Take a push, and hang up without an answer.
    pub hangs_up: Arc<AtomicBool>,
}

impl GitHttp {
    pub const PASSWORD: &str = "plum-tree-4711";

    /// Serves the repositories beside the workspace to the user `me`, and makes git trust it.
    pub fn start(world: &World) -> Self {
        let (root, hangs_up) = (world.at(""), Arc::new(AtomicBool::new(false)));
        let is_rude = hangs_up.clone();
        let web = Web::https(move |request| {
            let connection = request.headers.get("connection").map_or("keep-alive", String::as_str);
            let page = answer(request, &root).with("connection", connection);
            if is_push(request) && is_rude.load(Ordering::SeqCst) { Page::new(0, "") } else { page }
        });
        world.git(&format!("config --global http.sslCAInfo {}", web.ca().unwrap().display()));
        Self { web, hangs_up }
    }

    pub fn pushes(&self) -> usize {
        self.web.requests().into_iter().filter(is_push).count()
    }
}

fn is_push(request: &Request) -> bool {
    request.path.ends_with("/git-receive-pack")
}

fn answer(request: &Request, root: &Path) -> Page {
    let header = |name: &str| request.headers.get(name).map_or("", String::as_str);
    let login = base64::engine::general_purpose::STANDARD.encode(format!("me:{}", GitHttp::PASSWORD));
    if header("authorization") != format!("Basic {login}") {
        return Page::new(401, "").with("www-authenticate", "Basic realm=\"git\"");
    }
    let (path, query) = request.path.split_once('?').unwrap_or((&request.path, ""));
    let mut backend = Command::new("git");
    backend.arg("http-backend").current_dir(root).env("GIT_PROJECT_ROOT", root).env("HOME", root.join("user")).envs([
        ("GIT_HTTP_EXPORT_ALL", "1"),
        ("REMOTE_USER", "me"),
        ("REQUEST_METHOD", &request.method),
        ("PATH_INFO", path),
        ("QUERY_STRING", query),
        ("CONTENT_TYPE", header("content-type")),
        ("GIT_PROTOCOL", header("git-protocol")),
    ]);
    let mut backend = backend.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    backend.stdin.take().unwrap().write_all(&request.body).unwrap();
    let output = backend.wait_with_output().unwrap().stdout;
    let (head, body) = output.split_at(memchr::memmem::find(&output, b"\r\n\r\n").unwrap() + 4);
    let kind = str::from_utf8(head).unwrap().lines().find_map(|line| line.strip_prefix("Content-Type: "));
    Page::new(200, body).with("content-type", kind.unwrap())
}
