//! `cacheguard status`.

use std::process::ExitCode;

use crate::options::Options;

/// List the primaries
#[derive(clap::Args)]
pub struct Args {}

pub async fn run(_: Args, options: &Options) -> anyhow::Result<ExitCode> {
    let primaries = options.connect().await?.primaries().await?;
    let addresses: Vec<_> = primaries.iter().map(ToString::to_string).collect();
    options.print(&addresses, addresses.join("\n"))?;
    Ok(ExitCode::SUCCESS)
}
