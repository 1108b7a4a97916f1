//! A mail server that keeps what it is sent.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use tokio_rustls::rustls::pki_types::PrivateKeyDer;
use tokio_rustls::rustls::{ServerConfig, ServerConnection, StreamOwned};

#[derive(Clone, Debug, Default)]
pub struct Mail {
    pub login: String,
    pub recipients: Vec<String>,
    pub data: String,
    pub is_encrypted: bool,
}

/// It refuses `nobody@`, and hangs up without a word after a mail to `silent@`.
#[derive(Clone)]
pub struct Sink {
    pub port: u16,
    /// Its certificate, for `localhost`.
    pub pem: String,
    mails: Arc<Mutex<Vec<Mail>>>,
    tls: Arc<ServerConfig>,
}

trait Stream: Read + Write {}
impl<T: Read + Write> Stream for T {}

impl Sink {
    pub fn start() -> Self {
        Self::start_with(false)
    }

    /// With `wrapped`, TLS starts at once. Otherwise it offers STARTTLS.
    pub fn start_with(wrapped: bool) -> Self {
        let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        let key = PrivateKeyDer::try_from(made.signing_key.serialize_der()).unwrap();
        #[expect(deprecated, reason = "ring is the one crypto library that we link")]
        let tls =
            ServerConfig::builder().with_no_client_auth().with_single_cert(vec![made.cert.der().clone()], key).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let sink = Self {
            port: listener.local_addr().unwrap().port(),
            pem: made.cert.pem(),
            mails: Arc::default(),
            tls: tls.into(),
        };
        let server = sink.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let server = server.clone();
                std::thread::spawn(move || server.converse(Box::new(stream), wrapped));
            }
        });
        sink
    }

    /// The policy's `[mail]` table, without TLS.
    pub fn policy(&self) -> String {
        format!("[mail]\nhost = '127.0.0.1'\nport = {}\nsecurity = 'none'\nfrom = 'me@example.com'\n", self.port)
    }

    pub fn mails(&self) -> Vec<Mail> {
        self.mails.lock().unwrap().clone()
    }

    fn converse(&self, plain: Box<dyn Stream>, wrapped: bool) -> std::io::Result<()> {
        let encrypt = |stream| -> Box<dyn Stream> {
            Box::new(StreamOwned::new(ServerConnection::new(self.tls.clone()).unwrap(), stream))
        };
        let mut stream = BufReader::new(if wrapped { encrypt(plain) } else { plain });
        let (mut mail, mut reply) = (Mail { is_encrypted: wrapped, ..Mail::default() }, "220 sink");
        loop {
            stream.get_mut().write_all(format!("{reply}\r\n").as_bytes())?;
            if reply == "220 go ahead" {
                (stream, mail.is_encrypted) = (BufReader::new(encrypt(stream.into_inner())), true);
            }
            let mut line = String::new();
            stream.read_line(&mut line)?;
            reply = match line.trim_end().split_once(' ').unwrap_or((line.trim_end(), "")) {
                ("EHLO", _) => "250-sink\r\n250-STARTTLS\r\n250 AUTH PLAIN",
                ("STARTTLS", _) => "220 go ahead",
                ("AUTH", login) => {
                    mail.login = login.into();
                    "235 welcome"
                }
                ("RCPT", to) if to.contains("<nobody@") => "550 no such user",
                ("RCPT", to) => {
                    mail.recipients.push(to.trim_start_matches("TO:<").trim_end_matches('>').into());
                    "250 ok"
                }
                ("DATA", _) => {
                    stream.get_mut().write_all(b"354 go on\r\n")?;
                    while !mail.data.ends_with("\r\n.\r\n") {
                        if stream.read_line(&mut mail.data)? == 0 {
                            return Ok(());
                        }
                    }
                    self.mails.lock().unwrap().push(mail.clone());
                    if mail.recipients.iter().any(|to| to.starts_with("silent@")) {
                        return Ok(());
                    }
                    "250 taken"
                }
                ("MAIL", _) => "250 ok",
                _ => return stream.get_mut().write_all(b"221 bye\r\n"),
            };
        }
    }
}
