//! `waypost import --write`: saves a WCF configuration with Waypost's bindings in place of MSMQ's.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use waypost_client::Configuration;
use waypost_client::configuration::EditedFile;

use crate::outcome::notice;

/// Files that `configSource` names go to the same place beside `out`. Returns what is written.
pub(super) fn write_edited(original: &Configuration, out: &Path) -> anyhow::Result<Configuration> {
    let files = original.rebound_to_waypost()?;
    let (main, included) = files.split_first().context("the edit has no file")?;
    let folder = main.path.parent().unwrap_or(&main.path);
    let mut planned = vec![(main, out.to_path_buf())];
    for file in included {
        planned.push((file, out.with_file_name(file.path.strip_prefix(folder)?)));
    }
    planned.retain(|(file, place)| !fs::read(place).is_ok_and(|there| there == file.bytes));

    // All are checked before any is written, since half of the edit would not load.
    for (file, place) in &planned {
        ensure!(
            is_same_file(&main.path, out) || !is_same_file(&file.path, place),
            "{} must change too, and {} would go on using it; write over that file, or into \
             another folder",
            file.path.display(),
            main.path.display()
        );
        let backup = backup_of(place);
        ensure!(
            !place.exists() || !backup.exists(),
            "{} is in the way of a backup; move it, or name another file",
            backup.display()
        );
    }
    for (file, place) in &planned {
        save(file, place).with_context(|| format!("cannot write {}", place.display()))?;
    }
    if planned.is_empty() {
        notice(format!("{} needs no change", out.display()));
    }
    Ok(Configuration::load(out)?)
}

/// A file that is there is overwritten, not replaced, so that it keeps its owner and access list.
fn save(edited: &EditedFile, place: &Path) -> io::Result<()> {
    let (mut file, remark) = if place.exists() {
        let backup = backup_of(place);
        let file = File::options().write(true).open(place)?;
        fs::copy(place, &backup)?;
        File::options().write(true).open(&backup)?.sync_all()?;
        file.set_len(0)?;
        (file, format!("; the old one is {}", backup.display()))
    } else {
        fs::create_dir_all(place.parent().unwrap_or(place))?;
        let file = File::create_new(place)?;
        // A configuration may hold passwords.
        file.set_permissions(fs::metadata(&edited.path)?.permissions())?;
        (file, String::new())
    };
    file.write_all(&edited.bytes)?;
    file.sync_all()?;
    notice(format!("{} is written{remark}", place.display()));
    Ok(())
}

fn backup_of(place: &Path) -> PathBuf {
    let mut name = place.as_os_str().to_owned();
    name.push(".bak");
    name.into()
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    matches!((one.canonicalize(), other.canonicalize()), (Ok(one), Ok(other)) if one == other)
}
