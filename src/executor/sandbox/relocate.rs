//! A copy lies at another path than its workspace. Links, and files that hold an absolute path, are rewritten
//! on their way into the copy and on their way back.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::Path;

const MAX_TRANSLATED_BYTES: u64 = 1 << 20;

/// A Python environment writes its own absolute path into its scripts and path files.
pub fn names_its_place(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_script = path.parent().is_some_and(|folder| folder.ends_with("bin")) || name == "pyvenv.cfg";
    let is_path_file = name.ends_with(".pth") || name.ends_with(".egg-link") || name.starts_with("__editable__");
    (is_script || is_path_file)
        && path.iter().any(|part| [".venv", "venv", "env", ".tox", ".nox"].iter().any(|env| part == *env))
}

/// Makes a link, or a small text file, name `to` where it named `from`.
pub fn retarget(file: &Path, text_too: bool, from: &Path, to: &Path) -> io::Result<()> {
    let metadata = file.symlink_metadata()?;
    if metadata.is_symlink()
        && let Ok(rest) = file.read_link()?.strip_prefix(from)
    {
        fs::remove_file(file)?;
        symlink(crate::executor::workspace::joined(to, rest), file)?;
    } else if metadata.is_file() && metadata.len() < MAX_TRANSLATED_BYTES && text_too {
        let bytes = fs::read(file)?;
        if !bytes.contains(&0) && memchr::memmem::find(&bytes, from.as_os_str().as_encoded_bytes()).is_some() {
            fs::remove_file(file)?;
            let mut new = File::create_new(file)?;
            io::Write::write_all(&mut new, &translate(&bytes, from, to))?;
            new.set_permissions(metadata.permissions()).and_then(|()| new.set_modified(metadata.modified()?))?;
        }
    }
    Ok(())
}

pub fn translate(bytes: &[u8], from: &Path, to: &Path) -> Vec<u8> {
    let from = from.as_os_str().as_encoded_bytes();
    let to = to.as_os_str().as_encoded_bytes();
    let mut out = Vec::with_capacity(bytes.len());
    let mut end = 0;
    for at in memchr::memmem::find_iter(bytes, from) {
        out.extend_from_slice(bytes.get(end..at).unwrap_or_default());
        out.extend_from_slice(to);
        end = at + from.len();
    }
    out.extend_from_slice(bytes.get(end..).unwrap_or_default());
    out
}
