//! The least that any gated call must cost: a round trip, a Biscuit minted and verified, and a
//! durable commit. It uses the libraries alone, and none of grantgate's code.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, SystemTime};

use biscuit_auth::macros::{authorizer, biscuit};
use biscuit_auth::{AuthorizerLimits, Biscuit, KeyPair};

/// The argument that makes this program the bare HTTP server.
pub const SERVE: &str = "bare-server";

pub fn serve() {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        println!("http://{}/", listener.local_addr().unwrap());
        axum::serve(listener, axum::Router::new().route("/", axum::routing::post(async |_: String| "{}")))
            .await
            .unwrap();
    });
}

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub fn round_trip() -> impl FnMut() {
    let mut server =
        Server(Command::new(std::env::current_exe().unwrap()).arg(SERVE).stdout(Stdio::piped()).spawn().unwrap());
    let url = BufReader::new(server.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
    move || {
        let _alive = &server;
        agent.post(&url).send("{}").unwrap().body_mut().read_to_vec().unwrap();
    }
}

pub fn mint_and_verify() -> impl FnMut() {
    let (keys, digest) = (KeyPair::new(), "5".repeat(64));
    move || {
        let digest = digest.as_str();
        let block = biscuit!(
            r#"session("s1"); tool("fs_read"); target("a.txt"); call({digest}); nonce({digest}); check if time($t), $t <= {expires};"#,
            expires = SystemTime::now() + Duration::from_secs(60)
        );
        let token = block.build(&keys).unwrap().to_base64().unwrap();
        let token = Biscuit::from_base64(token, keys.public()).unwrap();
        let authorizer =
            authorizer!(r#"allow if session("s1"), tool("fs_read"), target("a.txt"), call({digest});"#).time();
        let limits = AuthorizerLimits { max_time: Duration::from_secs(10), ..AuthorizerLimits::default() };
        authorizer.set_limits(limits).build(&token).unwrap().authorize().unwrap();
    }
}

pub fn commit() -> impl FnMut() {
    let folder = tempfile::tempdir().unwrap();
    let database = rusqlite::Connection::open(folder.path().join("floor.db")).unwrap();
    database
        .execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE spent (nonce BLOB);")
        .unwrap();
    move || {
        let _alive = &folder;
        database.prepare_cached("INSERT INTO spent VALUES (randomblob(32))").unwrap().execute([]).unwrap();
    }
}
