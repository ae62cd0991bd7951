use std::process::ExitCode;

fn main() -> color_eyre::Result<ExitCode> {
    color_eyre::config::HookBuilder::new()
        .display_env_section(false)
        .panic_section("This is a fault in hermes-sandbox. Please report it.")
        .install()?;
    Ok(hermes_sandbox::main())
}
