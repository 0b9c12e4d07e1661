//! The `streambook` command.

mod admin;
mod audit;
mod batch;
mod catalog;
mod cli;
mod cluster;
mod context;
mod demo;
mod failure;
mod feeds;
mod follow;
mod manual;
mod output;
mod parse;
mod serve;
mod usage;
mod write;

use std::{env, ffi::OsString, process::ExitCode};

use crate::{cli::Cli, output::Output};

fn main() -> ExitCode {
    let arguments: Vec<OsString> = env::args_os().collect();
    let exit = match Cli::read(&arguments) {
        Ok(cli) => {
            let out = Output::new(cli.globals.json, cli.globals.show_secrets);
            out.conclude(cli.run(&out))
        }
        Err(error) => usage::explain(error, &arguments),
    };
    ExitCode::from(exit as u8)
}
