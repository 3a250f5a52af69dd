#if !NET
using System.Runtime.Serialization;

namespace Tests;

public sealed class BinaryFormatterTests : Fixture
{
    public void Primitives_and_listed_types_are_read()
    {
        using var queue = Orders();
        queue.Formatter = new BinaryMessageFormatter();
        object[] primitives = ["text", 5, 1.5m, new DateTime(2030, 1, 1), Guid.NewGuid(), new[] { 1, 2 }, new object[] { "a", 1L }];
        queue.SendBatch(primitives);
        Equal(primitives, queue.ReceiveBatch(10, Patience).Select(message => message.Body));

        var load = new Load { Parts = [new() { Due = new(2030, 1, 1) }], Prices = { ["sand"] = 2 } };
        queue.Send(load);
        queue.Formatter = new BinaryMessageFormatter([typeof(Load), typeof(List<Load>), typeof(Dictionary<string, int>)]);
        Equal(load, queue.Receive().Body);
    }

    public void A_type_that_is_not_listed_is_never_built_wherever_it_stands()
    {
        using var queue = Orders();
        queue.Formatter = new BinaryMessageFormatter([typeof(Load), typeof(List<Load>), typeof(Dictionary<string, int>)]);
        foreach (var body in new object[] { new Unlisted(), new[] { new Unlisted() }, new object[] { new Unlisted() }, new Load { Tag = new Unlisted() }, new List<Unlisted>() })
        {
            queue.Send(body);
            Contains("Unlisted", Throws<SerializationException>(() => _ = queue.Receive().Body).Message);
        }

        Equal(0, Unlisted.Built);
        queue.Send(new Version(1, 2));
        Contains("System.Version", Throws<SerializationException>(() => _ = queue.Peek().Body).Message);
        BinaryMessageFormatter.SharedTargetTypes = [typeof(Version)];
        Equal(new Version(1, 2), queue.Receive().Body);
        BinaryMessageFormatter.SharedTargetTypes = [];
        queue.Send(new Message("XML"));
        Throws<InvalidOperationException>(() => _ = queue.Receive().Body);
    }

    [Serializable]
    private sealed class Load
    {
        public List<Load>? Parts { get; set; }

        public Dictionary<string, int> Prices { get; } = [];

        public DateTime? Due { get; set; }

        public object? Tag { get; set; }
    }

    [Serializable]
    private sealed class Unlisted
    {
        public static int Built { get; private set; }

        [OnDeserializing]
        private void Count(StreamingContext context) => Built++;
    }
}
#endif
