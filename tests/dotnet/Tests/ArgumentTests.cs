using System.Collections;
using System.Collections.Concurrent;
using System.Collections.ObjectModel;
using System.Data;
using System.Globalization;
using System.Numerics;
using System.Reflection;
using System.Runtime.Serialization;
using System.Text;
using System.Text.Json;
using System.Xml;
using System.Xml.Linq;
using Tests.Contracts;

namespace Tests;

public interface ISink<in T>
{
    void Take(T value);
}

public interface IGarage
{
    [ServiceKnownType(typeof(Tractor))]
    void Take(Vehicle value);
}

public sealed class Sink<T> : ISink<T>, IGarage
{
    public ConcurrentQueue<object?> Seen { get; } = [];

    public void Take(T value) => Seen.Enqueue(value);

    void IGarage.Take(Vehicle value) => Seen.Enqueue(value);
}

/// <summary>An argument arrives as <see cref="DataContractSerializer"/> gives it back, or is refused before it is sent.</summary>
public sealed class ArgumentTests : Fixture
{
    private static readonly Truck Truck = new() { Plate = "WX 1", Axles = 3 };

    private int _queues;

    public void Objects_arrive_as_under_wcf()
    {
        Shop();
        var depot = new Depot();
        depot.Next = new() { Next = depot };
        ArrivesAsUnderWcf<Vehicle>(Truck);
        ArrivesAsUnderWcf(new Convoy { Vehicles = { Truck, new() }, Tag = 5L });
        ArrivesAsUnderWcf(new Convoy { Vehicles = { new() }, Loads = { ["sand"] = 2 }, Stops = new(["first", "last"]) });
        ArrivesAsUnderWcf(new Manifest { Items = { "sand", "lime" } });
        ArrivesAsUnderWcf(new Weight(19.99m));
        ArrivesAsUnderWcf(new Pallet().Add(4));
        ArrivesAsUnderWcf(new Crate { Content = null });
        ArrivesAsUnderWcf(new Driver { Name = "Ann", Licence = "secret" });
        ArrivesAsUnderWcf(new Trip());
        ArrivesAsUnderWcf(new Tariff { Currency = "EUR", Price = 3 });
        ArrivesAsUnderWcf(depot);
        ArrivesAsUnderWcf(Link.Chain(64));
        ArrivesAsUnderWcf(Link.Chain(100));
        ArrivesAsUnderWcf(new Seal { Number = 4, Key = "secret" });
        ArrivesAsUnderWcf(new Permit());
        ArrivesAsUnderWcf(new Cased { id = 1, Id = 2 });
        ArrivesAsUnderWcf(Hidden.Of(3));
        ArrivesAsUnderWcf(new FuelCard { Pin = "secret" });
        ArrivesAsUnderWcf(new Toll(100));
        ArrivesAsUnderWcf(new Yard { Gates = new GateCollection { 1 } });
        var account = new ForeignAccount { Number = "A1" };
        ((Account)account).Number = 4;
        ArrivesAsUnderWcf(account);
    }

    public void The_frameworks_types_arrive_as_under_wcf()
    {
        Shop();
        using var table = new DataTable("stock") { Columns = { "item" }, Rows = { "sand" } };
        ArrivesAsUnderWcf(table);
        ArrivesAsUnderWcf<object>(42);
        ArrivesAsUnderWcf(new object?[] { 1.10m, "text", null, Guid.NewGuid(), new DateTime(2027, 1, 1) });
        ArrivesAsUnderWcf(new Dictionary<string, object> { ["count"] = (short)1 });
        ArrivesAsUnderWcf(new Dictionary<DateTime, int> { [new(2027, 1, 1)] = 1, [new(1970, 1, 1, 0, 0, 0, DateTimeKind.Utc)] = 2 });
        ArrivesAsUnderWcf(new Dictionary<(int, int), int> { [(1, 2)] = 3 });
        ArrivesAsUnderWcf(new Dictionary<object, int> { [1] = 2 });
        ArrivesAsUnderWcf(new Stack<int>([1, 2, 3]));
        ArrivesAsUnderWcf(new Queue<int>([1, 2, 3]));
        ArrivesAsUnderWcf(new LinkedList<int>([1, 2, 3]));
        ArrivesAsUnderWcf(new ArrayList { 1, "two" });
        ArrivesAsUnderWcf(new Hashtable { [1] = "one" });
        ArrivesAsUnderWcf(new ReadOnlyCollection<int>([1, 2]));
        ArrivesAsUnderWcf(new RouteCollection { "north" });
        ArrivesAsUnderWcf(new[] { double.NaN, double.NegativeInfinity, -0.0, 0.1 + 0.2 });
        ArrivesAsUnderWcf(new[] { 1.10m, decimal.MaxValue });
        ArrivesAsUnderWcf(Tuple.Create(1, "one"));
        ArrivesAsUnderWcf(new KeyValuePair<string, int?>("one", 1));
        ArrivesAsUnderWcf<(int, string)?>((1, "one"));
        ArrivesAsUnderWcf<BigInteger?>(BigInteger.Pow(10, 30));
        ArrivesAsUnderWcf(new XElement("note", new XAttribute("by", "Ann"), "text"));
        ArrivesAsUnderWcf(new XmlQualifiedName("name", "urn:space"));
        ArrivesAsUnderWcf(new DateTimeOffset(2027, 1, 1, 0, 0, 0, TimeSpan.FromHours(5)));
        ArrivesAsUnderWcf(new[] { TimeSpan.MinValue, TimeSpan.FromTicks(1) });
        ArrivesAsUnderWcf("\0 Zażółć 😀\r\n");
        ArrivesAsUnderWcf(new[] { 'a', '\uD83D' });
        ArrivesAsUnderWcf(FileAccess.ReadWrite);
    }

    public void What_would_lose_data_is_refused_with_its_cause_and_nothing_is_sent()
    {
        using var queue = Orders();
        static void Refused<T>(T value, string cause) => Contains(cause, Throws<SerializationException>(() => Client<T>("orders").Take(value)).Message);
        var ring = new Link();
        ring.Next = ring;
        Refused<Vehicle>(new Tractor(), "Tractor");
        Refused<object>(new Driver(), "Driver");
        Refused<object>(new Booking(new()), "Booking stands where object is declared");
        Refused("cut \uD83D", "D83D");
        Refused(new Dictionary<string, int> { ["cut \uD83D"] = 1 }, "D83D");
        Refused(ring, "cycles");
        Refused(Link.Chain(200), "nested");
        Refused(new int[1, 1], "dimensional");
        Refused(new Frozen(), "Frozen.Numbers is read-only");
        Refused(new Booking(Truck), "Truck stands where Vehicle is declared");
        Refused(new Counted(1).Count(), "Counted._later");
        Equal(0, queue.GetCount());
    }

    public void A_value_that_changes_as_it_is_read_arrives_as_first_read_or_is_refused()
    {
        using var orders = Orders();
        T Arrived<T>(T value) => (T)Deliver<T>(queue => Client<T>(queue).Take(value))!;
        static IEnumerable<T> Draining<T>(params T[] items)
        {
            var rest = new Queue<T>(items);
            return items.TakeWhile(_ => rest.Count > 0).Select(_ => rest.Dequeue());
        }

        Equal(1, Arrived(new Waybill()).Copy);
        True(Arrived(new Waybill { Vehicle = Truck }) is { Copy: 1, Vehicle: Contracts.Truck });
        Equal(new[] { 1, 2 }, Arrived(Draining(1, 2)));
        True(Arrived(new Vehicle[] { Truck, new() }.Where(vehicle => vehicle.Plate is not null)).Single() is Contracts.Truck);

        void Refused<T>(T value) => Contains("call ToList()", Throws<SerializationException>(() => Client<T>("orders").Take(value)).Message);
        Refused(Draining<Vehicle>(Truck));
        Refused(Draining(new Waybill()));
        Equal(0, orders.GetCount());
    }

    public void Dates_keep_value_and_kind_between_time_zones()
    {
        Shop();
        try
        {
            foreach (var zone in new[] { "Europe/London", "America/Los_Angeles", "Pacific/Kiritimati" })
            {
                MoveTo("Europe/Warsaw");
                Equal(TimeSpan.FromHours(1), TimeZoneInfo.Local.BaseUtcOffset);
                DateTime[] times =
                [
                    new(2027, 1, 1), new(2027, 3, 28, 2, 30, 0), new(2027, 7, 1, 12, 0, 0, DateTimeKind.Utc), new(2027, 7, 1, 12, 0, 0, DateTimeKind.Local),
                    new(638_000_000_000_000_001), DateTime.MinValue, DateTime.MaxValue, new(0, DateTimeKind.Utc), new(DateTime.MaxValue.Ticks, DateTimeKind.Utc),
                ];
                ArrivesAsUnderWcf(times, onTheWay: () => MoveTo(zone));
            }
        }
        finally
        {
            MoveTo(null);
        }
    }

    public void A_contract_can_name_known_types_and_another_data_contract_is_set_aside()
    {
        Shop();
        var sink = new Sink<ForeignVehicle>();
        using var host = new ServiceHost(sink) { Log = _ => { } };
        host.AddServiceEndpoint(typeof(IGarage), "garage");
        host.AddServiceEndpoint(typeof(ISink<ForeignVehicle>), "foreign");
        host.Open();
        new ChannelFactory<IGarage>(new Endpoint("garage")).CreateChannel().Take(new Tractor { Ploughs = 2 });
        Client<Vehicle>("foreign").Take(Truck);
        Contains("same Name and Namespace", new MessageQueue("foreign;poison").Receive(Patience).LastError);
        Eventually(() => sink.Seen.SingleOrDefault() is Tractor { Ploughs: 2 });
    }

    public void Other_languages_get_plain_json_and_no_secret()
    {
        using var queue = Orders();
        string Body<T>(T value)
        {
            Client<T>("orders").Take(value);
            return Encoding.UTF8.GetString(queue.Receive().BodyBytes);
        }

        Equal("""{"value":{"Name":"Ann"}}""", Body(new Driver { Name = "Ann", Licence = "secret" }));
        Equal("""{"value":{"Plate":"WX 2"}}""", Body(new Vehicle { Plate = "WX 2" }));
        Equal("""{"value":{"Content":"straw"}}""", Body(new Crate()));
        Equal("""{"value":{"Circle":{"Radius":[1]}}}""", Body<object>(new { Circle = new { Radius = new List<int> { 1 } } }));
        Equal("""{"value":[1]}""", Body<object>(JsonSerializer.SerializeToElement(new List<int> { 1 })));
        Equal("""{"value":{"Vehicle":{"Plate":null},"Slots":[2,1]}}""", Body(new Booking(new(), new([1, 2]))));
        Equal("""{"value":"2027-01-01T00:00:00-00:00"}""", Body(new DateTime(2027, 1, 1)));
        Contains("""{"value":{"Plate":"WX 1"},"$dataContracts":{"value":""", Body<Vehicle>(Truck));
        Contains("""{"value":{"_boxes":1},""", Body(new Pallet().Add(1)));
        Equal("""{"value":{"Number":0}}""", Body(new FuelCard { Pin = "secret" }));
        True(!Body(new Seal { Key = "secret" }).Contains("secret"));
    }

    /// <summary>These are also the bodies that version 0.1.0 of the library writes.</summary>
    public void Calls_in_plain_json_are_read_by_the_same_rules()
    {
        var shop = Shop();
        void Reads<T>(string json, T expected) => Equal(
            Dump(expected),
            Dump(Deliver<T>(queue => shop.Run("send", queue, $$"""{"value":{{json}}}""", "--label", "Take"))));
        Reads("\"2026-12-31T23:00:00Z\"", new DateTime(2026, 12, 31, 23, 0, 0, DateTimeKind.Utc).ToLocalTime());
        Reads("\"0001-01-01T00:00:00Z\"", default(DateTime));
        Reads("\"2027-01-01T00:00:00\"", new DateTime(2027, 1, 1));
        Reads("[3,2,1]", new Stack<int>([1, 2, 3]));
        Reads("[3,2,1]", new ConcurrentStack<int>([1, 2, 3]));
        Reads("""{"Items":["sand"]}""", new Manifest { Items = { "sand" } });
        Reads("""{"Name":"Ann","Licence":"secret","Badge":"Ann secret"}""", new Driver { Name = "Ann" });
        Reads("""{"Kilometres":2}""", FromXml<Trip>(ToXml(new Trip { Kilometres = 2 })));
        Reads("""{"Vehicles":[{"Plate":"A"}],"Loads":{},"Stops":null,"Tag":null,"Size":1}""", new Convoy { Vehicles = { new() { Plate = "A" } } });
    }

    private static void MoveTo(string? zone)
    {
        Environment.SetEnvironmentVariable("TZ", zone);
        TimeZoneInfo.ClearCachedData();
    }

    private static ISink<T> Client<T>(string queue) => new ChannelFactory<ISink<T>>(new Endpoint(queue)).CreateChannel();

    private static DataContractSerializer SerializerOf<T>() => new(Nullable.GetUnderlyingType(typeof(T)) ?? typeof(T));

    private static byte[] ToXml<T>(T value)
    {
        var stream = new MemoryStream();
        using (var writer = XmlDictionaryWriter.CreateBinaryWriter(stream))
        {
            SerializerOf<T>().WriteObject(writer, value);
        }

        return stream.ToArray();
    }

    private static T FromXml<T>(byte[] xml) =>
        (T)SerializerOf<T>().ReadObject(XmlDictionaryReader.CreateBinaryReader(xml, XmlDictionaryReaderQuotas.Max))!;

    /// <summary>Every type and field of a value, private ones too, and which of its objects are the same.</summary>
    private static string Dump(object? value, List<object>? seen = null)
    {
        seen ??= [];
        if (seen.FindIndex(earlier => ReferenceEquals(earlier, value)) is >= 0 and var index)
        {
            return $"#{index}";
        }

        IEnumerable<object?> Fields(Type? type) => type is null ? [] : Fields(type.BaseType).Concat(
            type.GetFields(BindingFlags.Instance | BindingFlags.Public | BindingFlags.NonPublic | BindingFlags.DeclaredOnly).Select(field => field.GetValue(value)));
        string Parts(IEnumerable parts)
        {
            seen.Add(value!);
            return string.Join(", ", parts.Cast<object?>().Select(part => Dump(part, seen)));
        }

        var content = value switch
        {
            null => "null",
            DateTime time => $"{time.Ticks} {time.Kind}",
            string text => string.Join(" ", text.Select(letter => (int)letter)),
            char letter => $"{(int)letter}",
            DataTable table => Parts(table.Rows.Cast<DataRow>().Select(row => row.ItemArray)),
            XElement or XmlQualifiedName => value.ToString(),
            IEnumerable items => Parts(items),
            IConvertible simple => simple.ToString(CultureInfo.InvariantCulture),
            _ => Parts(Fields(value.GetType())),
        };
        return $"{value?.GetType().Name}({content})";
    }

    private void ArrivesAsUnderWcf<T>(T value, Action? onTheWay = null)
    {
        byte[] xml = [];
        var arrived = Deliver<T>(queue =>
        {
            Client<T>(queue).Take(value);
            xml = ToXml(value);
            onTheWay?.Invoke();
        });
        Equal(Dump(FromXml<T>(xml)), Dump(arrived));
    }

    /// <summary>What a host's handler gets for the one call that <paramref name="send"/> puts into a new queue.</summary>
    private object? Deliver<T>(Action<string> send)
    {
        using var queue = MessageQueue.Create($"sink{++_queues}");
        send(queue.Path);
        var (sink, log) = (new Sink<T>(), new ConcurrentQueue<string>());
        using var host = new ServiceHost(sink) { Log = log.Enqueue };
        host.AddServiceEndpoint(typeof(ISink<T>), queue.Path);
        host.Open();
        Eventually(() => !sink.Seen.IsEmpty || !log.IsEmpty);
        True(log.IsEmpty, $"{typeof(T)}: {log.FirstOrDefault()}");
        return sink.Seen.Single();
    }
}
