//! Adds winners to a schedule file. It only inserts text, so comments and layout stay.

use crate::variants::{Choice, Job, Tiling};
use crate::{Error, Options, Schedules};
use itertools::Itertools;
use ron::value::RawValue;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::Path;
use warploom_dsl::Module;
use warploom_runtime::tuning::{Report, update_file};
use warploom_types::{plain_text, saved_like};

const EMPTY_FILE: &str = "[\n]\n";

/// Makes the next build of `source`, which `module` was loaded from, embed each report's chosen variant beside those
/// that it embeds now. Gives how many were new.
pub fn pin(source: impl AsRef<Path>, module: &Module, reports: &[Report]) -> Result<usize, Error> {
    let (path, mut added) = (Schedules::path_for(source.as_ref()), 0);
    let winners = reports.iter().filter(|report| report.chosen() != report.untuned()).collect_vec();
    if !winners.is_empty() {
        update_file(&path, |text| {
            let saved = text.unwrap_or(EMPTY_FILE);
            let mut file = File { path: &path, module, text: plain_text(saved) };
            for report in winners {
                added += usize::from(file.add(report)?);
            }
            Ok::<_, Error>(saved_like(saved, &file.text))
        })?;
    }
    Ok(added)
}

struct File<'a> {
    path: &'a Path,
    module: &'a Module,
    text: String,
}

#[derive(Deserialize)]
struct RawRule<'a> {
    #[serde(borrow)]
    variants: &'a RawValue,
}

/// What the file now makes of one specialisation on one target.
struct Standing {
    /// The index of the rule that applies, and whether it applies to nothing else.
    rule: Option<(usize, bool)>,
    /// A request for each variant that is built, and whether it streams.
    built: Vec<(String, bool)>,
}

impl File<'_> {
    /// Whether the winner was new.
    fn add(&mut self, report: &Report) -> Result<bool, Error> {
        let winner = request(&report.chosen().tiles, &report.chosen().schedule);
        let Standing { rule, mut built } = self.standing(report)?;
        if built.iter().any(|(request, _)| *request == winner) {
            return Ok(false);
        }
        match rule {
            Some((index, true)) => {
                self.text.insert_str(self.start_of(self.variants(index)), &format!("\n            {winner},"))
            }
            Some((index, false)) => {
                let shared = parse::<Vec<&RawValue>>(self.variants(index).get_ron());
                self.add_rule(report, winner, shared.iter().map(|request| request.trim().to_string()).collect());
            }
            None => {
                // The variant for unaligned views comes back by itself.
                if built.iter().any(|&(_, streams)| streams) {
                    built.retain(|&(_, streams)| streams);
                }
                self.add_rule(report, winner, built.into_iter().map(|(request, _)| request).collect());
            }
        }
        // Nothing is written that the next build would refuse.
        self.standing(report).map(|_| true)
    }

    fn standing(&self, Report { key, .. }: &Report) -> Result<Standing, Error> {
        let options = Options {
            schedules: Schedules::parse(self.path, &self.text)?,
            kernel: Some(key.kernel.clone()),
            choices: key.choices.clone(),
            ..Options::for_targets(&key.target)?
        };
        let job = Job::all(self.module, &options)?.swap_remove(0);
        let sources = job.sources()?;
        let entry = |choice: &Choice| {
            let schedule = choice.candidate.schedule;
            (request(choice.tiling, &schedule.to_string()), schedule.streaming)
        };
        let built = job.search(&sources)?.chosen.iter().map(entry).collect();
        Ok(Standing { rule: options.schedules.rule_for(&key.kernel, &key.target, job.specialization), built })
    }

    /// The first rule that fits applies, so it goes to the top.
    fn add_rule(&mut self, Report { key, .. }: &Report, winner: String, others: Vec<String>) {
        let when: BTreeMap<_, _> = key.choices.iter().map(|(name, choice)| (name, vec![choice])).collect();
        let (kernel, targets, when) = (one_line(&key.kernel), one_line(&vec![&key.target]), one_line(&when));
        let variants = [winner].iter().chain(&others).map(|request| format!("\n            {request},")).join("");
        let fields =
            [("kernel", kernel), ("targets", targets), ("when", when), ("variants", format!("[{variants}\n        ]"))];
        let fields = fields.iter().map(|(name, value)| format!("\n        {name}: {value},")).join("");
        self.text.insert_str(self.start_of(parse(&self.text)), &format!("\n    ({fields}\n    ),"));
    }

    fn variants(&self, rule: usize) -> &RawValue {
        parse::<Vec<RawRule>>(&self.text)[rule].variants
    }

    /// The offset just inside the bracket of a list in the text.
    fn start_of(&self, list: &RawValue) -> usize {
        list.trim().get_ron().as_ptr().addr() - self.text.as_ptr().addr() + "[".len()
    }
}

fn parse<'a, T: Deserialize<'a>>(text: &'a str) -> T {
    ron::from_str(text).expect("the file has been read as schedules")
}

fn request(tiles: &Tiling, schedule: &str) -> String {
    format!("(tiles: {}, schedule: {schedule})", one_line(tiles))
}

fn one_line(value: &impl Serialize) -> String {
    ron::ser::to_string_pretty(value, ron::ser::PrettyConfig::new().depth_limit(0)).expect("plain data can be written")
}
