//! The `streambook` command.

mod admin;
mod audit;
mod batch;
mod catalog;
mod cli;
mod cluster;
mod confirm;
mod context;
mod data;
mod demo;
mod document;
mod effects;
mod failure;
mod feeds;
mod follow;
mod globals;
mod location;
mod manual;
mod output;
mod parse;
mod past;
mod proof;
mod secrets;
mod serve;
mod signals;
mod systemd;
mod usage;
mod write;

use std::{env, ffi::OsString, process::ExitCode};

use streambook::internal::scratch;

use crate::{cli::Cli, output::Output};

fn main() -> ExitCode {
    let arguments: Vec<OsString> = env::args_os().collect();
    let exit = match Cli::read(&arguments) {
        Ok(cli) => {
            let out = Output::new(cli.globals.json, cli.globals.show_secrets);
            out.progress.start();
            let outcome = signals::install().and_then(|()| cli.run(&out));
            // This removes the scratch space of any replay that a server abandoned. If a signal is
            // already removing it, this blocks until the process ends, so no error is printed.
            scratch::remove_all_then(|_| ());
            out.finish(outcome)
        }
        Err(error) => usage::explain(error, &arguments),
    };
    ExitCode::from(exit as u8)
}
