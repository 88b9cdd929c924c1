//! The subscribers of one hook of the server.

use once_cell::sync::OnceCell;

use crate::pg::ffi::guard::{Failure, attempt, guard, outcome};

/// A list that only grows, as the library is loaded.
pub struct Chain<S: 'static>(OnceCell<&'static (S, Chain<S>)>);

impl<S> Chain<S> {
    pub const fn new() -> Self {
        Self(OnceCell::new())
    }

    pub fn push(&self, subscriber: S) {
        let last = self.links().last().map_or(self, |link| &link.1);
        last.0.get_or_init(|| Box::leak(Box::new((subscriber, Self::new()))));
    }

    #[inline]
    fn links(&self) -> impl Iterator<Item = &'static (S, Self)> + use<S> {
        std::iter::successors(self.0.get().copied(), |link| link.1.0.get().copied())
    }

    /// In the order in which they came.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = &'static S> + use<S> {
        self.links().map(|link| &link.0)
    }
}

/// One of the server's hooks. We take it with its first subscriber, and pass each call on to whoever
/// had it before, which is an `F`.
pub struct Hook<S: 'static, F> {
    pub(super) subscribers: Chain<S>,
    previous: OnceCell<F>,
    install: fn() -> F,
}

impl<S, F: Copy> Hook<S, F> {
    pub(super) const fn new(install: fn() -> F) -> Self {
        Self { subscribers: Chain::new(), previous: OnceCell::new(), install }
    }

    pub fn subscribe(&self, subscriber: S) {
        self.previous.get_or_init(self.install);
        self.subscribers.push(subscriber);
    }

    #[inline]
    pub(super) fn previous(&self) -> F {
        *self.previous.get().expect("the hook is installed")
    }
}

/// A subscriber of a hook that runs in place of the server's own work.
pub struct Wrapper<E> {
    /// Sees every event, and says whether `around` is to run for it.
    pub before: fn(&E) -> bool,
    pub around: fn(&E, Next),
}

/// The later subscribers, and then the server's own work. It must be run.
pub struct Next<'a>(&'a mut dyn FnMut() -> Result<(), Failure>);

impl Next<'_> {
    pub fn run(self) {
        self.attempt().unwrap_or_else(|failure| failure.raise());
    }

    /// Returns any error. That is raised when the subscriber returns, unless it raises another.
    pub fn attempt(self) -> Result<(), Failure> {
        (self.0)()
    }
}

impl<E> Chain<Wrapper<E>> {
    #[inline]
    fn first_for(&self, event: &E) -> Option<&'static (Wrapper<E>, Self)> {
        self.links().find(|link| (link.0.before)(event))
    }

    /// Runs the server's `work` inside the subscribers that want that. Most events are of no interest, and
    /// for those an error jumps over our frames as it would without us.
    ///
    /// # Safety
    /// The server is our caller's caller, and neither that nor `work` holds anything to drop.
    #[inline(always)]
    pub(super) unsafe fn wrap<T: Copy>(&self, event: &E, work: impl Fn() -> T + Copy) -> T {
        // SAFETY: as the caller promises.
        unsafe {
            let Some(first) = guard(|| self.first_for(event)) else { return work() };
            guard(|| {
                let mut result = None;
                Self::run(first, event, &mut || outcome(work).map(|done| result = Some(done)));
                result.expect("a subscriber runs what comes next")
            })
        }
    }

    fn run(
        (wrapper, rest): &(Wrapper<E>, Self),
        event: &E,
        work: &mut dyn FnMut() -> Result<(), Failure>,
    ) {
        let mut ending = Ok(());
        let mut next = || {
            ending = match rest.first_for(event) {
                Some(link) => attempt(|| Self::run(link, event, work)),
                None => work(),
            };
            ending
        };
        (wrapper.around)(event, Next(&mut next));
        ending.unwrap_or_else(|failure| failure.raise());
    }
}
