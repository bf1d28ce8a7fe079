//! `cgroups/devices`: a container may open only harmless devices, and those of `--allowed_devices`.

use std::fmt;
use std::os::fd::{AsFd, OwnedFd};

use protocol::ContainerId;
use rustix::fs::{major, minor};

use super::{Allotment, Cgroup, Controlled, Controller, Hierarchy, leash};
use crate::catalogue::Kind;
use crate::error::{at_path, cannot};
use crate::gpu::Device;
use crate::linux::devices::Allowed;
use crate::{Isolation, Result, Settings, Setup, sys};

pub const KIND: Kind = Kind::new("cgroups/devices", create).brings(&[leash::NAME]);

// Kinds of access, as version 2 numbers them.
const MKNOD: u8 = 1;
const READ: u8 = 2;
const WRITE: u8 = 4;

/// Character devices: null, zero, full, random and urandom; tty0, tty1, tty, console and ptmx; tun; every pty.
const HARMLESS: [(u32, &[u32]); 5] = [(1, &[3, 5, 7, 8, 9]), (4, &[0, 1]), (5, &[0, 1, 2]), (10, &[200]), (136, &[])];

struct Devices {
    rules: Vec<Rule>,
    /// The rules as a program, which is how version 2 takes them.
    filter: Option<OwnedFd>,
}

/// A number that is `None` matches any.
#[derive(Clone)]
struct Rule {
    is_block: bool,
    major: Option<u32>,
    minor: Option<u32>,
    access: u8,
}

impl From<&Device> for Rule {
    fn from(Device { number, .. }: &Device) -> Self {
        Self { is_block: false, major: Some(major(*number)), minor: Some(minor(*number)), access: READ | WRITE }
    }
}

/// What every container may do.
fn common_rules(settings: &Settings) -> Result<Vec<Rule>> {
    // A node is of no use to whoever may not open it, so any may be made.
    let mut rules: Vec<_> =
        [false, true].map(|is_block| Rule { is_block, major: None, minor: None, access: MKNOD }).into();
    for (major, minors) in HARMLESS {
        let minors = minors.iter().copied().map(Some).chain(minors.is_empty().then_some(None));
        rules.extend(minors.map(|minor| Rule {
            is_block: false,
            major: Some(major),
            minor,
            access: MKNOD | READ | WRITE,
        }));
    }
    rules.extend(Allowed::all(settings)?.into_iter().map(|device| Rule {
        is_block: device.is_block,
        major: Some(major(device.number)),
        minor: Some(minor(device.number)),
        access: MKNOD | if device.may_read { READ } else { 0 } | if device.may_write { WRITE } else { 0 },
    }));
    Ok(rules)
}

fn create(settings: &Settings) -> Result<Box<dyn Isolation>> {
    let rules = common_rules(settings)?;
    let is_unified = Hierarchy::for_controller(settings, Devices::LEGACY)?.root().is_unified();
    // Every filter on the way down must agree, so this one leaves the GPUs to that of a `Turnstile`.
    let gpus = settings.gpus.iter().flat_map(|pool| pool.inventory.gpus.iter().chain(&pool.inventory.controls));
    let filter = is_unified.then(|| load(&rules, gpus)).transpose()?;
    Controlled::boxed(settings, Devices { rules, filter })
}

fn load<'a>(rules: &[Rule], more: impl IntoIterator<Item = &'a Device>) -> Result<OwnedFd> {
    let rules: Vec<_> = rules.iter().cloned().chain(more.into_iter().map(Rule::from)).collect();
    sys::load_device_filter(&compile(&rules)).map_err(cannot("load the device filter"))
}

/// Opens and shuts devices for one container at a time, even for one that shares its parent's limits.
pub struct Turnstile {
    hierarchy: Hierarchy,
    rules: Vec<Rule>,
}

impl Turnstile {
    pub fn new(settings: &Settings) -> Result<Self> {
        Ok(Self { hierarchy: Hierarchy::for_controller(settings, Devices::LEGACY)?, rules: common_rules(settings)? })
    }

    /// It blocks. A device must be open for a parent before it can be for its children.
    pub fn set(&self, container: &ContainerId, open: &[Device], shut: &[Device]) -> Result<()> {
        let cgroup = self.hierarchy.of(container);
        let home = cgroup.at(cgroup.home());
        home.create()?;
        if home.is_unified() {
            let replaced = sys::replace_device_filter(load(&self.rules, open)?.as_fd(), home.open(".")?.as_fd());
            return replaced.map_err(at_path("attach the device filter to", home.path()));
        }
        // What lies between a nested container and its parent does not follow the parent by itself.
        let way = self.hierarchy.way_to(&home);
        for cgroup in way.iter().skip(way.len().saturating_sub(if container.parent().is_some() { 2 } else { 1 })) {
            open.iter().try_for_each(|device| cgroup.write("devices.allow", Rule::from(device)))?;
        }
        shut.iter().try_for_each(|device| home.write("devices.deny", Rule::from(device)))
    }

    /// In version 2 every container has a cgroup of its own anyway.
    pub fn lead_to(&self, container: &ContainerId, setup: &mut Setup) {
        if !self.hierarchy.root().is_unified() {
            setup.cgroups.retain(|cgroup| !cgroup.starts_with(self.hierarchy.root().path()));
            setup.cgroups.insert(self.hierarchy.of(container).home());
        }
    }
}

impl Controller for Devices {
    const LEGACY: &str = "devices";
    const UNIFIED: Option<&str> = None;

    fn start(&self, _: &Hierarchy, cgroup: &Cgroup, _: &Allotment) -> Result<()> {
        if let Some(filter) = &self.filter {
            let attached = sys::attach_device_filter(filter.as_fd(), cgroup.open(".")?.as_fd());
            return attached.map_err(at_path("attach the device filter to", cgroup.path()));
        }
        cgroup.write("devices.deny", "a")?;
        self.rules.iter().try_for_each(|rule| cgroup.write("devices.allow", rule))
    }
}

/// As version 1 takes it: `c 136:* rwm`.
impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [major, minor] = [self.major, self.minor].map(|number| number.map_or("*".to_owned(), |it| it.to_string()));
        let letters = [(READ, 'r'), (WRITE, 'w'), (MKNOD, 'm')].into_iter().filter(|(bit, _)| self.access & bit != 0);
        let access: String = letters.map(|(_, letter)| letter).collect();
        write!(f, "{} {major}:{minor} {access}", if self.is_block { 'b' } else { 'c' })
    }
}

/// An eBPF program that returns 1 if a rule allows the request, and otherwise 0.
fn compile(rules: &[Rule]) -> Vec<[u8; 8]> {
    // Opcodes: load a word from memory; skip if not equal; skip if any of these bits is set; set; return.
    let (load, skip_unless, skip_if_any, set, exit) = (0x61, 0x55, 0x45, 0xb7, 0x95);
    let (and, shift_right) = (0x57, 0x77);
    // The request is three words at register 1: access and type in one, major, minor.
    let (verdict, request, kind, access, major, minor) = (0, 1, 2, 3, 4, 5);
    let instruction = |opcode: u8, target: u8, source: u8, offset: u16, constant: u32| {
        let registers = if cfg!(target_endian = "little") { source << 4 | target } else { target << 4 | source };
        let ([a, b], [c, d, e, f]) = (offset.to_ne_bytes(), constant.to_ne_bytes());
        [opcode, registers, a, b, c, d, e, f]
    };
    let answer = |is_allowed: bool| [instruction(set, verdict, 0, 0, is_allowed.into()), instruction(exit, 0, 0, 0, 0)];
    let mut program = vec![
        instruction(load, kind, request, 0, 0),
        instruction(and, kind, 0, 0, 0xffff),
        instruction(load, access, request, 0, 0),
        instruction(shift_right, access, 0, 0, 16),
        instruction(load, major, request, 4, 0),
        instruction(load, minor, request, 8, 0),
    ];
    for rule in rules {
        let tests = [
            (skip_unless, kind, Some(if rule.is_block { 1 } else { 2 })),
            (skip_if_any, access, Some((!rule.access).into())),
            (skip_unless, major, rule.major),
            (skip_unless, minor, rule.minor),
        ];
        let tests = tests.into_iter().filter_map(|(opcode, register, constant)| Some((opcode, register, constant?)));
        // A test that fails skips the tests after it, and the two instructions of the answer.
        let backwards =
            tests.rev().zip(2..).map(|((opcode, on, constant), skip)| instruction(opcode, on, 0, skip, constant));
        program.extend(backwards.collect::<Vec<_>>().into_iter().rev().chain(answer(true)));
    }
    program.extend(answer(false));
    program
}
