//! Writes the man pages and the shell completions under the folder that is given, laid out as in `/usr/share`.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;
use precord_tools::{cargo_precord, precord, preport, pstat};

fn main() -> Result<()> {
    let share = PathBuf::from(std::env::args_os().nth(1).context("name the folder to write to")?);
    let folder = |name| fs::create_dir_all(share.join(name)).map(|()| share.join(name));
    let commands = [
        precord::Options::command(),
        preport::Options::command(),
        pstat::Options::command(),
        cargo_precord::Options::command(),
    ];
    for mut command in commands {
        let name = command.get_name().to_owned();
        for (shell, place) in [
            (Shell::Bash, "bash-completion/completions"),
            (Shell::Zsh, "zsh/site-functions"),
            (Shell::Fish, "fish/vendor_completions.d"),
        ] {
            clap_complete::generate_to(shell, &mut command, &name, folder(place)?)?;
        }
        // A man page's first line is the summary alone, and indented lines would be run together.
        let about = command.get_about().map(ToString::to_string).unwrap_or_default();
        let summary = about.lines().next().unwrap_or_default().to_owned();
        let command = command.about(summary).long_about(about.replace("\n  ", "\n\n  "));
        clap_mangen::generate_to(command, folder("man/man1")?)?;
    }
    Ok(())
}
