//! Notes the distinct calls of a real run, in memory or in the log that `WARPLOOM_RECORD` names.

use super::{
    Argument, Call, Contents, bad_file, digest,
    file::{read_text, take_turn, to_ron},
};
use crate::{Error, Kernel, Stream, Value, kernel::lock};
use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    fs::{self, File},
    io::{self, Write},
    path::{self, Path, PathBuf},
    sync::{
        Arc, LazyLock, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
};

/// Made absolute, so that the log stays where it is if the process changes its folder.
static LOG: LazyLock<Option<PathBuf>> = LazyLock::new(|| path::absolute(env::var_os("WARPLOOM_RECORD")?).ok());
/// The identities of the calls that this process has logged.
static LOGGED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
static RECORDINGS: Mutex<Vec<Arc<Calls>>> = Mutex::new(Vec::new());
/// The length of [`RECORDINGS`], for a launch to read without a lock.
static RECORDING_COUNT: AtomicUsize = AtomicUsize::new(0);

/// By identity.
type Calls = Mutex<BTreeMap<String, Call>>;

/// While it lives, it collects each distinct call of [`Kernel::launch`] in the process, as [`Call::capture`] does.
pub struct Recording(Arc<Calls>);

impl Recording {
    pub fn start() -> Self {
        let calls = Arc::default();
        lock(&RECORDINGS).push(Arc::clone(&calls));
        RECORDING_COUNT.fetch_add(1, Ordering::Relaxed);
        Self(calls)
    }

    pub fn finish(self) -> Vec<Call> {
        lock(&self.0).values().cloned().collect()
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        lock(&RECORDINGS).retain(|calls| !Arc::ptr_eq(calls, &self.0));
        RECORDING_COUNT.fetch_sub(1, Ordering::Relaxed);
    }
}

pub(crate) fn is_recording() -> bool {
    RECORDING_COUNT.load(Ordering::Relaxed) > 0 || LOG.is_some()
}

/// Notes a call that is about to be launched.
#[cold]
pub(crate) fn record(kernel: &Kernel, arguments: &[Value], stream: Stream) -> Result<(), Error> {
    let identity = Call::outline(kernel, arguments).identity();
    let recordings = lock(&RECORDINGS).clone();
    for calls in recordings.iter().filter(|calls| !lock(calls).contains_key(&identity)) {
        let call = Call::capture(kernel, arguments, stream)?;
        lock(calls).insert(identity.clone(), call);
    }
    if let Some(log) = LOG.as_ref().filter(|_| !lock(&LOGGED).contains(&identity)) {
        let call = Call::capture(kernel, arguments, stream)?;
        let _turn = take_turn(log)?;
        append_call(log, call).map_err(|cause| bad_file(log, format!("cannot record a call: {cause}")))?;
        lock(&LOGGED).insert(identity);
    }
    Ok(())
}

/// Adds a line to a log, and puts the contents of index tensors in the folder `LOG.data`.
pub fn append_call(log: &Path, mut call: Call) -> io::Result<()> {
    let folder = log.with_added_extension("data");
    for argument in call.arguments.values_mut() {
        if let Argument::Tensor { contents, .. } = argument
            && let Contents::Bytes(bytes) = contents
        {
            let name = format!("{}.zst", digest(&**bytes));
            fs::create_dir_all(&folder)?;
            fs::write(folder.join(&name), zstd::encode_all(&bytes[..], 1)?)?;
            *contents = Contents::File(name.into());
        }
    }
    File::options().append(true).create(true).open(log)?.write_all((to_ron(&call, 0) + "\n").as_bytes())
}

/// The distinct calls of a log, in order.
pub fn read_calls(path: impl AsRef<Path>) -> Result<Vec<Call>, Error> {
    let path = path.as_ref();
    Call::parse_log(path, &read_text(path)?.ok_or_else(|| bad_file(path, "there is no such file"))?)
}

impl Call {
    /// The distinct calls in the text of the log at `path`: one on each line that is neither blank nor a comment.
    pub fn parse_log(path: impl AsRef<Path>, text: &str) -> Result<Vec<Self>, Error> {
        let (path, mut seen, mut calls) = (path.as_ref(), BTreeSet::new(), Vec::new());
        let text = warploom_types::plain_text(text);
        let lines = (1..).zip(text.lines().map(str::trim));
        for (number, line) in lines.filter(|(_, line)| !line.is_empty() && !line.starts_with("//")) {
            let parsed = ron::from_str::<Self>(line);
            let mut call =
                parsed.map_err(|cause| bad_file(path, format!("line {number} is not a call: {}", cause.code)))?;
            for argument in call.arguments.values_mut() {
                if let Argument::Tensor { contents: Contents::File(name), .. } = argument {
                    *name = path.with_added_extension("data").join(&name);
                }
            }
            if seen.insert(call.identity()) {
                calls.push(call);
            }
        }
        Ok(calls)
    }
}
