//! An SSH server on loopback, which lets the current user in with a key of the world's.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::process::Child;

use super::{World, eventually};

pub struct Sshd {
    server: Child,
    pub port: u16,
}

impl Sshd {
    /// Also makes the world's git use that key. Ssh finds `~` without HOME, so it is given a file.
    pub fn start(world: &World) -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let folder = world.at("user/.ssh").display().to_string();
        world.sh(&format!(
            r#"mkdir -p {folder} && cd {folder}
            for key in host id_ed25519; do ssh-keygen -q -t ed25519 -N '' -f $key; done
            echo "[127.0.0.1]:{port} $(cat host.pub)" > known_hosts
            printf '%s\n' 'IdentityFile {folder}/id_ed25519' 'IdentitiesOnly yes' 'UserKnownHostsFile {folder}/known_hosts' > config
            printf '%s\n' 'ListenAddress 127.0.0.1:{port}' 'HostKey {folder}/host' 'AuthorizedKeysFile {folder}/id_ed25519.pub' \
                'StrictModes no' 'PidFile none' 'AuthenticationMethods publickey' > sshd_config
            printf '%s\n' "$(id -un):x:$(id -u):$(id -g)::{folder}:/bin/sh" "$(getent passwd sshd)" > passwd
            git config --global core.sshCommand 'ssh -F {folder}/config'"#
        ));
        let mut sshd = world.program("/usr/sbin/sshd");
        // The account may have no shell, and its real home must stay out of the test.
        sshd.env("LD_PRELOAD", "libnss_wrapper.so").env("NSS_WRAPPER_GROUP", "/etc/group");
        sshd.env("NSS_WRAPPER_PASSWD", format!("{folder}/passwd"));
        sshd.args(["-D", "-e", "-f", &format!("{folder}/sshd_config")]);
        let mut server = sshd.stderr(fs::File::create(world.at("sshd.log")).unwrap()).spawn().unwrap();
        eventually("sshd listens", || {
            assert!(server.try_wait().unwrap().is_none(), "{}", fs::read_to_string(world.at("sshd.log")).unwrap());
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        Self { server, port }
    }
}

impl Drop for Sshd {
    fn drop(&mut self) {
        let _ = self.server.kill().and_then(|()| self.server.wait());
    }
}
