//! Finding the host's GPUs, through NVML if the driver has brought that.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::str::FromStr;

use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;

use super::{Device, Driver, NAME};
use crate::Result;
use crate::error::refusal;

const FLAG: &str = "--nvidia_gpu_devices";
const UNIFIED_MEMORY: &str = "/dev/nvidia-uvm";
const CONTROLS: [&str; 4] = ["/dev/nvidiactl", UNIFIED_MEMORY, "/dev/nvidia-uvm-tools", "/dev/nvidia-modeset"];

/// One of `--nvidia_gpu_devices`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Choice {
    /// As `nvidia-smi` counts.
    Index(u32),
    Path(PathBuf),
}

impl FromStr for Choice {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let path = Some(Path::new(text.trim())).filter(|path| path.is_absolute()).map(|path| Self::Path(path.into()));
        text.trim().parse().ok().map(Self::Index).or(path).ok_or("it must be a GPU's index, or the path of its device")
    }
}

#[derive(Debug, Default)]
pub struct Inventory {
    pub gpus: Vec<Device>,
    /// Whoever has a GPU needs these too.
    pub controls: Vec<Device>,
    pub driver: Driver,
}

impl Inventory {
    /// With no choice, every GPU that NVML knows. It blocks.
    pub fn discover(chosen: Option<&[Choice]>) -> Result<Self> {
        if chosen.is_some_and(<[_]>::is_empty) {
            return Ok(Self::default());
        }
        // The driver may remove its devices when its last user leaves, so this is kept until they have been found.
        let nvml = Nvml::init();
        let minors = nvml.as_ref().map_err(ToString::to_string);
        let minors = minors.and_then(|nvml| minor_numbers(nvml).map_err(|error| error.to_string()));
        // CUDA loads this module on first use, which no container may do.
        if nvml.is_ok() && !Path::new(UNIFIED_MEMORY).exists() {
            let _ = Command::new("nvidia-modprobe").args(["-u", "-c", "0"]).output();
        }
        let gpus = paths(chosen, minors)?.into_iter().map(Device::at).collect::<Result<Vec<_>>>()?;
        let is_repeated = |gpu: &&Device| gpus.iter().filter(|other| other.number == gpu.number).count() > 1;
        if let Some(gpu) = gpus.iter().find(is_repeated) {
            return Err(refusal(FLAG, format!("it names {} twice", gpu.path.display())));
        }
        let controls = CONTROLS.iter().filter_map(|path| Device::at(path.into()).ok()).collect();
        Ok(Self { gpus, controls, driver: Driver::find() })
    }
}

/// By index.
fn minor_numbers(nvml: &Nvml) -> Result<Vec<u32>, NvmlError> {
    (0..nvml.device_count()?).map(|index| nvml.device_by_index(index)?.minor_number()).collect()
}

/// Without NVML, an index is taken for the number in the device's name.
fn paths(chosen: Option<&[Choice]>, minors: Result<Vec<u32>, String>) -> Result<Vec<PathBuf>> {
    let named = |minor: &u32| PathBuf::from(format!("/dev/nvidia{minor}"));
    let path = |choice: &Choice| match (choice, &minors) {
        (Choice::Path(path), _) => Ok(path.clone()),
        (Choice::Index(index), Ok(minors)) => (minors.get(*index as usize).map(named))
            .ok_or_else(|| refusal(FLAG, format!("there is no GPU {index}, as the host has {}", minors.len()))),
        (Choice::Index(index), Err(_)) => Ok(named(index)),
    };
    match (chosen, &minors) {
        (Some(chosen), _) => chosen.iter().map(path).collect(),
        (None, Ok(minors)) => Ok(minors.iter().map(named).collect()),
        (None, Err(cause)) => Err(refusal(NAME, format!("NVML is not available ({cause}); name the GPUs with {FLAG}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_index_is_not_a_minor_number() {
        let found = |chosen: Option<&str>, minors: Option<&[u32]>| {
            let chosen: Option<Vec<Choice>> =
                chosen.map(|text| text.split(',').map(|it| it.parse().unwrap()).collect());
            match paths(chosen.as_deref(), minors.map(Vec::from).ok_or("no library".to_owned())) {
                Ok(paths) => paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(" "),
                Err(error) => error.to_string(),
            }
        };
        assert_eq!(found(None, Some(&[3, 1])), "/dev/nvidia3 /dev/nvidia1");
        assert_eq!(found(Some("0, /dev/other"), Some(&[3, 1])), "/dev/nvidia3 /dev/other");
        assert_eq!(found(Some("2"), None), "/dev/nvidia2");
        assert!(found(Some("2"), Some(&[3, 1])).ends_with("there is no GPU 2, as the host has 2"));
        assert!(found(None, None).contains("NVML is not available (no library)"));
        assert!(["", "-1", "nvidia0"].iter().all(|text| text.parse::<Choice>().is_err()));
    }

    #[test]
    fn what_is_no_device_or_is_named_twice_is_refused() {
        let refusal = |paths: &[&str]| {
            let chosen: Vec<_> = paths.iter().map(|path| Choice::Path(path.into())).collect();
            Inventory::discover(Some(&chosen)).unwrap_err().to_string()
        };
        assert_eq!(refusal(&["/dev"]), "/dev: it is not a character device");
        assert!(refusal(&["/dev/null", "/dev/../dev/null"]).ends_with("it names /dev/null twice"));
    }
}
