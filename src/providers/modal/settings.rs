//! What the settings ask of Modal: an image, a size and perhaps a GPU.

use super::lifetime::{LIFETIME_KEY, Lifetime};
use super::wire::{Gpu, Resources};
use crate::config::{Field, Settings};
use crate::failure::{Result, bail, failure};
use crate::providers::cloud::Sizing;
use crate::providers::common::{DEFAULT_IMAGE, text};
use crate::text::visible;

/// Modal counts physical cores, of two vCPUs each.
const MILLICORES_PER_VCPU: f64 = 500.0;
const FEWEST_MILLICORES: u32 = 125;
const LEAST_MEMORY_MB: u32 = 128;

pub struct ModalSettings {
    pub image: String,
    /// In Modal's cores, as Hermes and the gateway read it. Zero for no limit, as is `memory_mb`.
    pub cpu: f64,
    pub memory_mb: u32,
    pub gpu: Option<Gpu>,
}

impl ModalSettings {
    /// The settings that apply through the gateway too.
    pub fn fields() -> [Field; 2] {
        let image = text("modal_image", "Image", "A public image, or a Modal image id.");
        [image.default_to(DEFAULT_IMAGE), Lifetime::field()]
    }

    pub fn read(settings: &Settings) -> Result<Self> {
        settings.integer(LIFETIME_KEY)?;
        let image = settings.text("modal_image")?.unwrap_or_default();
        // It becomes a line of a Dockerfile.
        if image.is_empty() || !image.bytes().all(|byte| byte.is_ascii_graphic()) {
            bail!(NeedsSetup, "modal_image is not an image's name. Write it like python:3.13.");
        }
        let cpu = settings.number("container_cpu")?.unwrap_or_default();
        let memory_mb =
            settings.integer("container_memory")?.unwrap_or_default().try_into().unwrap_or(u32::MAX);
        let gpu = settings.text("modal_gpu")?.as_deref().map(parse_gpu).transpose()?;
        Ok(Self { image, cpu, memory_mb, gpu })
    }

    /// A request is only a floor, so the same figures also cap what can be used and billed.
    pub fn resources(&self) -> Resources {
        let at_least = |amount: u32, least| if amount == 0 { 0 } else { amount.max(least) };
        let milli_cpu = at_least((self.cpu * 1000.0).ceil() as u32, FEWEST_MILLICORES);
        let memory_mb = at_least(self.memory_mb, LEAST_MEMORY_MB);
        let gpu = Some(self.gpu.clone().unwrap_or_default());
        Resources { milli_cpu, milli_cpu_max: milli_cpu, memory_mb, memory_mb_max: memory_mb, gpu }
    }

    pub fn sizing(&self) -> Sizing {
        let Resources { milli_cpu, memory_mb, .. } = self.resources();
        let mut usage = vec![
            ("vcpu".into(), f64::from(milli_cpu.max(FEWEST_MILLICORES)) / MILLICORES_PER_VCPU),
            ("memory_gib".into(), f64::from(memory_mb.max(LEAST_MEMORY_MB)) / 1024.0),
        ];
        let mut shape = vec![
            ("modal_image", self.image.clone()),
            ("container_cpu", self.cpu.to_string()),
            ("container_memory", self.memory_mb.to_string()),
        ];
        if let Some(Gpu { kind, count }) = &self.gpu {
            shape.push(("modal_gpu", format!("{kind}:{count}")));
            let priced_as = match kind.trim_end_matches(['!', '+']) {
                "A100" => "A100-40GB",
                "A10G" => "A10",
                other => other,
            };
            usage.push((format!("gpu_{}", priced_as.to_lowercase()), f64::from(*count)));
        }
        Sizing { shape: shape.into_iter().map(|(key, value)| (key.into(), value)).collect(), usage }
    }
}

/// Which kinds exist is for Modal to say: it adds them faster than we could.
fn parse_gpu(text: &str) -> Result<Gpu> {
    let (kind, count) = text.split_once(':').unwrap_or((text, "1"));
    let is_name =
        !kind.is_empty() && kind.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-!+".contains(&byte));
    match count.parse() {
        Ok(count @ 1..) if is_name => Ok(Gpu { kind: kind.to_uppercase(), count }),
        _ => Err(failure!(NeedsSetup, "modal_gpu is `{}`. Write it like T4 or H100:2.", visible(text))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_a_gpu_and_its_count() {
        assert_eq!(parse_gpu("a100-80gb:2"), Ok(Gpu { kind: "A100-80GB".into(), count: 2 }));
        for text in ["T4:0", "T4:two", ":1", "T 4"] {
            assert!(parse_gpu(text).is_err(), "{text}");
        }
    }
}
