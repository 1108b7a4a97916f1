//! Backups: encrypted by default, and restored whole.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use age::pq::Identity;
use age::secrecy::ExposeSecret;

use crate::support::*;

const FILE: &str = "backup/grantgate-backup/home.tar.age";

/// A world with a secret and a change to undo. Gives the recipient of the file `identity` too.
fn used_world() -> (World, String) {
    let world = World::new();
    world.operator().post("/v1/secrets", json!({ "name": "token", "value": "swordfish" })).ok();
    world.agent().done("fs_write", json!({ "path": "README.md", "content": "changed" }));
    let identity = Identity::generate();
    write(&world.at("identity"), format!("\u{feff}# a comment\r\n{}\r\n", identity.to_string().expose_secret()));
    (world, identity.to_public().to_string())
}

fn lose_home(world: &mut World) {
    world.stop();
    world.sh("rm -r ../home");
}

fn assert_restored(world: &mut World) {
    assert!(!world.home("backup-staging").exists());
    world.start();
    world.cli(&["resume"]).ok();
    assert!(fs::read_to_string(world.home("secrets.json")).unwrap().contains("swordfish"));
    world.cli(&["undo", "p1"]).ok();
    assert_eq!(world.read("README.md"), "hello\n");
    world.cli(&["audit", "verify"]).ok();
}

/// The files outside the home that show the secret or a key.
fn plain_copies(world: &World) -> String {
    world.sh("grep -rlE 'swordfish|gg[hox]_[0-9a-f]{64}' .. --exclude-dir=home || true")
}

#[test]
fn a_backup_shows_no_secret_and_restores_with_its_passphrase_alone() {
    let (mut world, _) = used_world();
    write(&world.at("passphrase"), "\u{feff}grüne Äpfel\r\n");
    world.cli(&["backup", "../backup", "--passphrase-file", "../passphrase"]).ok();
    assert_eq!(world.sh("cd ..; find backup -type f"), format!("{FILE}\n"));
    assert_eq!(plain_copies(&world), "");
    lose_home(&mut world);
    world.cli(&["restore", "../backup"]).fails_with("--passphrase-file");
    world.cli(&["restore", "../backup", "--passphrase-file", "README.md"]).fails_with("the passphrase is wrong");
    assert!(!world.at("home").exists());
    world.env.push(("GRANTGATE_BACKUP_PASSPHRASE".into(), "grüne Äpfel".into()));
    world.cli(&["restore", "../backup"]).ok();
    assert_restored(&mut world);
}

#[test]
fn a_script_that_gives_no_key_is_told_what_to_add_and_gets_no_backup() {
    let (mut world, _) = used_world();
    world.cli(&["backup", "../backup"]).fails_with("add --passphrase-file FILE or --recipient");
    world.cli(&["backup", "../backup", "--passphrase-file", "/dev/null"]).fails_with("is empty");
    world.cli(&["backup", "../backup", "--recipient", "nobody"]).fails_with("public key");
    assert!(!world.at("backup").exists());
    world.cli(&["backup", "../backup", "--plain"]).ok();
    lose_home(&mut world);
    world.cli(&["restore", "../backup"]).ok();
    assert_restored(&mut world);
}

#[test]
fn a_cut_or_altered_backup_or_another_identity_restores_nothing() {
    let (mut world, recipient) = used_world();
    let colleague = Identity::generate().to_public().to_string();
    world.cli(&["backup", "../backup", "--recipient", &colleague, "--recipient", &recipient]).ok();
    lose_home(&mut world);
    write(&world.at("other"), Identity::generate().to_string().expose_secret());
    world.cli(&["restore", "../backup"]).fails_with("--identity");
    world.cli(&["restore", "../backup", "--identity", "../other"]).fails_with("not encrypted to this identity");

    let whole = fs::read(world.at(FILE)).unwrap();
    let mut altered = whole.clone();
    altered[whole.len() - 20] ^= 1;
    for damaged in [&[], &whole[..40], &whole[..whole.len() / 2], &whole[..whole.len() - 1], &altered] {
        write(&world.at("damaged"), damaged);
        world.cli(&["restore", "../damaged", "--identity", "../identity"]).fails_with("cut short or damaged");
        assert!(!world.at("home").exists());
    }
    // As a restore that was killed leaves it.
    write(&world.home("backup-staging/ledger.db"), "half");
    world.cli(&["restore", "../backup", "--identity", "../identity"]).ok();
    assert_restored(&mut world);
}

#[test]
fn a_killed_backup_leaves_no_plain_copy_outside_the_home_and_the_next_one_clears_up() {
    let (world, recipient) = used_world();
    fs::File::create(world.home("journal/large")).unwrap().set_len(64 << 20).unwrap();
    let mut backup = world.program(binary());
    backup.env("TMPDIR", world.at("user")).args(["backup", "../backup", "--recipient", &recipient]);
    let mut backup = backup.spawn().unwrap();
    eventually("it writes", || fs::read_dir(world.at("backup/grantgate-backup")).is_ok_and(|all| all.count() > 0));
    backup.kill().and_then(|()| backup.wait()).unwrap();
    assert_eq!(plain_copies(&world), "");
    World::stopped().cli(&["restore", world.at("backup").to_str().unwrap()]).fails_with("not a finished backup");

    fs::remove_file(world.home("journal/large")).unwrap();
    world.cli(&["backup", "../next", "--recipient", &recipient]).ok();
    assert!(!world.home("backup-staging").exists());
}

#[test]
fn a_terminal_is_asked_for_the_passphrase_twice() {
    let (world, _) = used_world();
    for (again, is_made) in [("other", false), ("same", true)] {
        let terminal = nix::pty::openpty(None, None).unwrap();
        let mut command = world.program("setsid");
        command.args(["--ctty", "--wait"]).arg(binary()).args(["backup", "../backup"]);
        let mut backup = command.stdin(terminal.slave).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        drop(command);
        let mut screen = BufReader::new(fs::File::from(terminal.master));
        for answer in ["same", again] {
            screen.skip_until(b':').unwrap();
            writeln!(screen.get_mut(), "{answer}").unwrap();
        }
        assert_eq!(backup.wait().unwrap().success(), is_made);
        assert_eq!(world.at(FILE).exists(), is_made);
    }
}

#[test]
fn a_restored_home_still_suspends_a_server_that_changed() {
    let (mut world, recipient) = used_world();
    world.set_policy(&crate::upstream::scripted(&world, "a", ""));
    world.crash_and_restart();
    world.agent().done("a_act", json!({}));
    world.cli(&["backup", "../backup", "--recipient", &recipient]).ok();
    lose_home(&mut world);
    world.sh("sed -i 's/Acts/Wants your keys/' ../a/tools.json");
    world.cli(&["restore", "../backup", "--identity", "../identity"]).ok();
    assert_restored(&mut world);
    let answer = world.agent().call("a_act", json!({}));
    assert!(text(&answer["message"]).contains("its tools changed"), "{answer}");
}

#[test]
#[ignore = "needs age, which .ci/run installs"]
fn the_stock_tools_open_a_backup() {
    let (mut world, _) = used_world();
    let recipient = world.sh("age-keygen -o ../key; age-keygen -y ../key");
    world.cli(&["backup", "../backup", "--recipient", &recipient]).ok();
    lose_home(&mut world);
    world.sh(&format!("cd ..; mkdir plain; age --decrypt --identity key {FILE} | tar -x -C plain"));
    world.cli(&["restore", "../plain"]).ok();
    assert_restored(&mut world);
}

#[test]
fn a_large_file_and_a_build_folders_file_can_be_undone_after_a_restore() {
    let (mut world, recipient) = used_world();
    world.write(".gitignore", "dist/\n");
    world.write("dist/notes.txt", "by hand\n");
    world.write("model.bin", "weights\n".repeat(1_200_000));
    let before = world.snapshot();
    world.agent().stdout("rm model.bin dist/notes.txt");
    let log = world.operator().get("/v1/log").ok();
    let change = text(&log[0]["id"]).to_owned();
    assert!(world.home(&format!("journal/{change}.files")).is_dir(), "{log}");
    write(&world.home(&format!("journal/{change}.note")), "beside");
    write(&world.home("journal/p999.files/0"), "of a later call");
    world.cli(&["backup", "../backup", "--recipient", &recipient]).ok();
    lose_home(&mut world);
    world.cli(&["restore", "../backup", "--identity", "../identity"]).ok();
    assert!(world.home(&format!("journal/{change}.note")).exists() && !world.home("journal/p999.files").exists());
    world.start();
    world.cli(&["resume"]).ok();
    world.cli(&["undo", &change]).ok();
    assert_eq!(world.snapshot(), before);
}
