//! Places on the globe, which a server keeps in a sorted set.

use super::vocabulary::*;

kinds!(GeoAddOptions: geoadd, GeoSearchOptions: geosearch);

commands! {
    /// Puts each member at its point, and gives the number of new members.
    fn geoadd(key: impl ToArg, members: impl IntoIterator<Item = (impl ToArg, GeoPoint)>)
        -> u64, GeoAddOptions
        = "GEOADD".key(key).options().each(members, write_placed).or(ZERO);
    /// Where each member is.
    fn geopos(key: impl ToArg, members: impl ToArgs) -> Vec<Option<GeoPoint>>
        = "GEOPOS".key(key).list(members).or(EMPTY);
    /// The geohash of each member.
    fn geohash(key: impl ToArg, members: impl ToArgs) -> Vec<Option<String>>
        = "GEOHASH".key(key).list(members).or(EMPTY);
    /// The distance between two members, if both exist.
    fn geodist(key: impl ToArg, first: impl ToArg, second: impl ToArg, unit: GeoUnit) -> Option<f64>
        = "GEODIST".key(key).arg(first).arg(second).arg(unit);
    /// The members within `area`.
    fn geosearch<T>(key: impl ToArg, area: &GeoArea) -> Vec<T>, GeoSearchOptions
        = "GEOSEARCH".key(key).with(write_area, area);
    /// Stores the members within `area`, and gives their number.
    fn geosearchstore(destination: impl ToArg, key: impl ToArg, area: &GeoArea)
        -> u64, GeoSearchOptions
        = "GEOSEARCHSTORE".key(destination).key(key).with(write_area, area);
}

options! {
    impl[] u64, [GeoAddOptions] {
        /// Only adds new members.
        fn nx() = .once(Group::Condition).word("NX");
        /// Only moves members that exist.
        fn xx() = .once(Group::Condition).word("XX");
        /// Also counts the members that moved.
        fn changed() = .word("CH");
    }
    impl[R] R, [GeoSearchOptions] {
        /// Puts the nearest first.
        fn asc() = .once(Group::Order).word("ASC");
        /// Puts the farthest first.
        fn desc() = .once(Group::Order).word("DESC");
        /// Keeps the first `count`, which are the nearest unless `desc` is given.
        fn count(count: usize) = .once(Group::Count).positive("COUNT", count);
        /// Stops as soon as it has found `count`, near or far.
        fn count_any(count: usize) = .once(Group::Count).positive("COUNT", count).word("ANY");
    }
    impl[T: FromReply] Vec<T>, [GeoSearchOptions] {
        /// Gives each member's distance, hash and point too.
        fn with_details() -> Vec<GeoMatch<T>>
            = .once(Group::Shape).word("WITHDIST").word("WITHHASH").word("WITHCOORD");
    }
    impl[] u64, [GeoSearchOptions] {
        /// Stores distances as the scores, rather than places.
        fn store_distances() = .word("STOREDIST");
    }
}

words! {
    /// A unit of distance. See [`geodist`](fn@geodist).
    enum GeoUnit {
        /// Metres.
        Meters = "m",
        /// Kilometres.
        Kilometers = "km",
        /// Feet.
        Feet = "ft",
        /// Miles.
        Miles = "mi",
    }
}

/// A point on the globe, in degrees. See [`geoadd`](fn@geoadd).
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GeoPoint {
    /// East of Greenwich, from -180 to 180.
    pub longitude: f64,
    /// North of the equator, from about -85.05 to 85.05.
    pub latitude: f64,
}

impl FromReply for GeoPoint {
    fn from_reply(reply: &mut Reader<'_>) -> Result<Self> {
        reply.read().map(|(longitude, latitude)| Self { longitude, latitude })
    }
}

/// The extent of a search around its centre.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum GeoShape {
    /// A circle of this radius.
    Circle(f64, GeoUnit),
    /// A rectangle of this width and height.
    Rectangle(f64, f64, GeoUnit),
}

/// Where to search.
///
/// ```
/// use keyway::cmd::{self, GeoArea, GeoShape, GeoUnit};
///
/// let near = GeoArea::AroundMember("depot".into(), GeoShape::Circle(5.0, GeoUnit::Kilometers));
/// let nearest = cmd::geosearch::<String>("vans", &near).count(3).with_details();
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum GeoArea {
    /// Around a point.
    Around(GeoPoint, GeoShape),
    /// Around a member, which must exist.
    AroundMember(Bytes, GeoShape),
    /// Within a polygon of these corners. Valkey 9.
    Polygon(Vec<GeoPoint>),
}

rows! {
    /// A member that a search found. See [`geosearch`](fn@geosearch).
    struct GeoMatch<T> {
        /// The member.
        member: T,
        /// Its distance from the centre, in the search's unit. For a polygon that is metres.
        distance: f64,
        /// Its score in the sorted set.
        hash: u64,
        /// Where it is.
        point: GeoPoint,
    }
}

fn write_point(request: &mut Request, point: &GeoPoint) {
    request.arg(point.longitude);
    request.arg(point.latitude);
}

fn write_placed(request: &mut Request, (member, point): (impl ToArg, GeoPoint)) {
    write_point(request, &point);
    request.arg(member);
}

fn write_area(request: &mut Request, area: &GeoArea) {
    match area {
        GeoArea::Around(centre, shape) => {
            request.word("FROMLONLAT");
            write_point(request, centre);
            write_shape(request, *shape);
        }
        GeoArea::AroundMember(member, shape) => {
            request.named("FROMMEMBER", member);
            write_shape(request, *shape);
        }
        GeoArea::Polygon(corners) => {
            request.require(corners.len() >= 3, "a polygon needs at least three corners");
            request.named("BYPOLYGON", corners.len());
            request.each(corners, write_point);
        }
    }
}

fn write_shape(request: &mut Request, shape: GeoShape) {
    match shape {
        GeoShape::Circle(radius, unit) => {
            request.named("BYRADIUS", radius);
            request.arg(unit);
        }
        GeoShape::Rectangle(width, height, unit) => {
            request.named("BYBOX", width);
            request.arg(height);
            request.arg(unit);
        }
    }
}
