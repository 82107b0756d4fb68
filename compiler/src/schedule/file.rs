//! The optional `NAME.schedules.ron` beside `NAME.tile`, which says which variants to build.

use super::Pins;
use crate::{Error, limits::SCHEDULE_BYTES};
use ron::extensions::Extensions;
use serde::Deserialize;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use warploom_dsl::{Module, Specialization};

/// Rules, of which the first that fits a specialisation on a target applies.
#[derive(Clone, Debug, Default)]
pub struct Schedules {
    origin: PathBuf,
    rules: Vec<Rule>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Rule {
    kernel: String,
    /// All of them, if empty.
    #[serde(default)]
    targets: Vec<String>,
    /// For some of the kernel's choices, the values that the rule covers.
    #[serde(default)]
    when: BTreeMap<String, Vec<String>>,
    variants: Vec<Request>,
    /// False leaves out the variant for unaligned views, for a kernel that never meets one.
    fallback: Option<bool>,
}

/// One variant to build: the best that has these tile sizes and settings.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Request {
    pub tiles: BTreeMap<String, i64>,
    pub schedule: Pins,
}

impl Schedules {
    /// Where the schedules of the source file `source` are kept.
    pub fn path_for(source: &Path) -> PathBuf {
        source.with_extension("schedules.ron")
    }

    /// Reads the schedules of `source`, if it has any.
    pub fn beside(source: impl AsRef<Path>) -> Result<Self, Error> {
        let (path, mut text) = (Self::path_for(source.as_ref()), String::new());
        match File::open(&path).and_then(|file| file.take(SCHEDULE_BYTES as u64 + 1).read_to_string(&mut text)) {
            Ok(..=SCHEDULE_BYTES) => Self::parse(path, &text),
            Ok(_) => {
                Err(Error::ScheduleFile { path, cause: format!("it is over the limit of {SCHEDULE_BYTES} bytes") })
            }
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(Self::default()),
            Err(error) => Err(Error::ScheduleFile { path, cause: error.to_string() }),
        }
    }

    /// `origin` names the text in errors.
    pub fn parse(origin: impl Into<PathBuf>, text: &str) -> Result<Self, Error> {
        let options = ron::Options::default().with_default_extension(Extensions::IMPLICIT_SOME);
        match options.from_str(&warploom_types::plain_text(text)) {
            Ok(rules) => Ok(Self { origin: origin.into(), rules }),
            Err(error) => Err(Error::ScheduleFile { path: origin.into(), cause: error.to_string() }),
        }
    }

    /// Refuses a rule that could never apply, so that a misspelling is not silently ignored.
    pub(crate) fn check(&self, module: &Module) -> Result<(), Error> {
        self.rules
            .iter()
            .try_for_each(|rule| rule.check(module))
            .map_err(|cause| Error::ScheduleFile { path: self.origin.clone(), cause })
    }

    /// The variants that a rule asks for, and whether it wants the one for unaligned views too.
    pub(crate) fn requests(
        &self,
        kernel: &str,
        target: &str,
        specialization: &Specialization,
    ) -> Option<(&[Request], bool)> {
        let rule = &self.rules[self.rule_for(kernel, target, specialization)?.0];
        Some((&rule.variants, rule.fallback != Some(false)))
    }

    /// The index of the rule that applies, and whether it applies to nothing else.
    pub(crate) fn rule_for(
        &self,
        kernel: &str,
        target: &str,
        specialization: &Specialization,
    ) -> Option<(usize, bool)> {
        let on_target = |rule: &Rule| rule.targets.is_empty() || rule.targets.iter().any(|name| name == target);
        let index = self
            .rules
            .iter()
            .position(|rule| rule.kernel == kernel && on_target(rule) && rule.covers(specialization))?;
        let Rule { targets, when, .. } = &self.rules[index];
        let is_single = |name| when.get(name).is_some_and(|values| values.len() == 1);
        Some((index, targets.len() == 1 && specialization.choices.keys().all(is_single)))
    }
}

impl Rule {
    fn covers(&self, specialization: &Specialization) -> bool {
        self.when
            .iter()
            .all(|(name, values)| specialization.choices.get(name).is_some_and(|choice| values.contains(choice)))
    }

    fn check(&self, module: &Module) -> Result<(), String> {
        let name = &self.kernel;
        let kernel = module
            .kernels()
            .iter()
            .find(|kernel| kernel.name == *name)
            .ok_or_else(|| format!("there is no kernel `{name}`"))?;
        for target in &self.targets {
            warploom_targets::by_name(target).map_err(|error| error.to_string())?;
        }
        if !kernel.specializations.iter().any(|specialization| self.covers(specialization)) {
            return Err(format!("no specialisation of `{name}` has the choices {:?}", self.when));
        }
        if self.variants.is_empty() && self.fallback != Some(false) {
            return Err(format!("a rule for `{name}` lists no variant; to build none, add `fallback: false`"));
        }
        Ok(())
    }
}
