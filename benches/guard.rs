//! Times the guard: `cargo bench --bench guard -- FILE`, where each line of FILE is JSON with a `command`.
//! Prints the median microseconds for one command; the other figures go to stderr.

#[allow(dead_code, unused_imports, reason = "the benchmark uses only part of the guard")]
#[path = "../src/guard/mod.rs"]
mod guard;

use std::error::Error;
use std::hint::black_box;
use std::time::Instant;

use guard::{Policy, PolicySettings, RunContext, Subject};

const ROUNDS: usize = 21;

#[derive(serde::Deserialize)]
struct Case {
    command: String,
}

fn microseconds<T>(work: impl FnOnce() -> T) -> f64 {
    let start = Instant::now();
    black_box(work());
    start.elapsed().as_secs_f64() * 1e6
}

fn quantile(times: &mut [f64], fraction: f64) -> f64 {
    times.sort_by(f64::total_cmp);
    times.get((times.len() as f64 * fraction) as usize).copied().unwrap_or(f64::NAN)
}

fn main() -> Result<(), Box<dyn Error>> {
    // Cargo adds `--bench` to the arguments.
    let file = std::env::args().skip(1).find(|argument| !argument.starts_with("--"));
    let file = file.unwrap_or_else(|| "tests/fixtures/guard/cases.jsonl".into());
    let lines = std::fs::read_to_string(&file).map_err(|error| format!("could not read {file}: {error}"))?;
    let cases = lines.lines().map(serde_json::from_str).collect::<Result<Vec<Case>, _>>()?;

    let settings =
        PolicySettings { protected: vec!["/home/dev/.hermes".into()], ..PolicySettings::default() };
    let load = microseconds(|| Policy::new(settings.clone()));
    let (policy, place) = (Policy::new(settings)?, RunContext::host("/home/dev/app", "/home/dev"));
    let time = |command: &str, rounds: usize| {
        let once = |_| microseconds(|| policy.judge(Subject::Script(black_box(command)), &place, &[]));
        quantile(&mut (0..rounds).map(once).collect::<Vec<_>>(), 0.5)
    };

    let mut times: Vec<_> = cases.iter().map(|case| time(&case.command, ROUNDS)).collect();
    eprintln!("loading the rules: {load:.0} µs");
    eprintln!("{} commands, 99th percentile: {:.1} µs", times.len(), quantile(&mut times, 0.99));
    let line = "cd src && grep -rn \"$PATTERN\" . | sort > ../found.txt; cd /home/dev/app\n";
    for bytes in [4 << 10, 64 << 10, 1 << 20, 4 << 20] {
        let script = line.repeat(bytes / line.len());
        eprintln!(
            "a script of {} KiB: {:.0} ns a byte",
            bytes >> 10,
            time(&script, 3) * 1e3 / script.len() as f64
        );
    }
    let shapes = [
        ("assignments", "", "A=1 ", ""),
        ("a here-document", "cat >f <<E\n", "some 'text' here $x\n", "E\n"),
        ("options among operands", "mv ", "-v a ", "b"),
    ];
    for (name, head, piece, tail) in shapes {
        let [short, long] = [6_250, 62_500].map(|count| {
            let script = format!("{head}{}{tail}", piece.repeat(count));
            time(&script, 3) * 1e3 / script.len() as f64
        });
        eprintln!("{name}: {short:.0} ns a byte, and {long:.0} at ten times the length");
    }
    println!("{:.2}", quantile(&mut times, 0.5));
    Ok(())
}
