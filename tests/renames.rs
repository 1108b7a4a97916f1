//! A command renames a folder that existed before it. Each test runs at both levels.

use crate::support::*;

fn rename(from: &str, to: &str) -> String {
    format!("python3 -c 'import os; os.rename(\"{from}\", \"{to}\")'")
}

#[test]
fn a_renamed_folder_lands_whole_unasked_and_can_be_taken_back() {
    at_each_level("", |world, _| {
        world.sh("mkdir -p old/deep/er old/empty other; for n in $(seq 150); do echo $n > old/deep/er/$n; done
            echo run > old/tool; chmod 755 old/tool; touch -d 2001-01-01 old/tool; ln -s tool old/link; chmod 750 old/deep");
        world.commit("files");
        let list = |folder: &str| world.sh(&format!("cd {folder}; find . -printf '%p %m %l\\n' | sort; date -r tool"));
        let (before, listed, agent) = (world.snapshot(), list("old"), world.agent());
        let ran = agent.shell(&format!("{} && ls -A . other", rename("old/", "other/new")));
        assert_eq!(ran["result"]["stdout"], ".:\n.git\nREADME.md\nother\n\nother:\nnew\n", "{ran}");
        assert!(ran["result"]["held"].is_null() && ran["result"]["notes"].is_null(), "{ran}");
        assert!(list("other/new") == listed && !world.exists("old"));
        world.cli(&["undo", text(&ran["id"])]).ok();
        assert_eq!(world.snapshot(), before);
    });
}

#[test]
fn every_kind_of_rename_gives_what_it_gives_outside() {
    let script = r#"
import ctypes, errno, os
def rename(old, new, flags=0, folder=-100):
    failed = ctypes.CDLL(None, use_errno=True).renameat2(folder, old.encode(), -100, new.encode(), flags)
    print(old, new, errno.errorcode[ctypes.get_errno()] if failed else 'ok')
rename('a', 'b'); rename('a', 'empty', 1); rename('a', 'file'); rename('a', 'a/sub/in'); rename('a/.', 'x'); rename('no', 'x')
rename('b', 'c', 2); rename('file', 'd', 2); rename('link', 'moved-link'); rename('sub', 'out', 0, os.open('e', os.O_PATH))
rename('f', 'empty'); rename(os.path.abspath('g'), 'h'); rename('h', 'g'); rename('i', 'j'); os.mkdir('i')
"#;
    at_each_level("", |world, _| {
        let reset = "rm -rf ./*; for d in a b c d e f g i; do mkdir -p $d/sub; echo $d > $d/sub/$d; done
            mkdir empty; echo file > file; ln -s a link";
        let run = format!("python3 - <<'END'\n{script}\nEND");
        let expected = (world.sh(&format!("{reset}; {run}")), world.snapshot());
        world.sh(reset);
        assert_eq!((world.agent().stdout(&run), world.snapshot()), expected);
    });
}

#[test]
fn a_cache_in_a_build_folder_is_swapped_as_vite_does_it() {
    at_each_level("", |world, _| {
        world.sh("mkdir -p node_modules/.vite/deps; echo old > node_modules/.vite/deps/old.js");
        let (away, back) = (rename("deps", "deps_old"), rename("deps_new", "deps"));
        let swap = format!("cd node_modules/.vite; mkdir deps_new; echo new > deps_new/new.js; {away} && {back}");
        world.agent().stdout(&format!("{swap} && rm -r deps_old"));
        assert_eq!(world.sh("cd node_modules/.vite; find . -type f"), "./deps/new.js\n");
    });
}

#[test]
fn a_rename_neither_moves_nor_shows_what_is_hidden_in_the_folder() {
    at_each_level("", |world, _| {
        let key = private_key();
        world.write("app/main.py", "main\n");
        world.write("app/.env", "PASSWORD=hunter2hunter2\n");
        world.write("app/keys/id_ed25519", &key);
        let ran = world
            .agent()
            .shell(&format!("{} && find service -type f | sort && cat service/.env", rename("app", "service")));
        let stdout = text(&ran["result"]["stdout"]);
        assert!(stdout.starts_with("service/.env\nservice/main.py\nPASSWORD=") && !stdout.contains("hunter2"), "{ran}");
        assert_eq!(world.sh("find app service -type f | sort"), "app/.env\napp/keys/id_ed25519\nservice/main.py\n");
        assert!(world.read("app/.env").contains("hunter2") && world.read("app/keys/id_ed25519") == key);
        assert!(ran["result"]["withheld"].to_string().contains("app/.env"), "{ran}");
    });
}

#[test]
fn a_file_with_a_token_keeps_it_when_its_folder_is_renamed() {
    at_each_level("", |world, _| {
        let source = format!("KEY = '''{}'''\n", private_key());
        world.write("app/settings.py", &source);
        let ran = world.agent().shell(&rename("app", "service"));
        assert!(world.read("service/settings.py") == source && !world.exists("app"), "{ran}");
    });
}
