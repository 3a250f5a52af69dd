using System.Collections.Concurrent;
using System.Runtime.Serialization;

namespace Tests;

public enum Heat { Mild, VeryHot }

public sealed record Dish(string Name, Heat Heat, List<Dish> Sides, Dictionary<string, double> Prices, int? Table);

[DataContract]
public sealed class Ticket(int number)
{
    [DataMember(Name = "no")]
    private readonly int _number = number;

    public string Secret = "stays here";

    public int Number => _number;
}

public interface IKitchen
{
    Task CookAsync(Dish dish, DateTime due, string? note = null, CancellationToken cancellationToken = default);

    void Print(Ticket ticket);

    void Count(int number, int failures = 0, string? tell = null);

    void Season(string? spice = "salt", int? pinches = 1, string cook = "Ann");
}

public interface IAnswers
{
    int Ask();
}

public sealed class Kitchen : IKitchen
{
    /// <summary>.NET Framework has no trace context.</summary>
    public static string? Trace =>
#if NET
        System.Diagnostics.Activity.Current?.TraceId.ToString();
#else
        null;
#endif

    public ConcurrentQueue<object?> Seen { get; } = [];

    public async Task CookAsync(Dish dish, DateTime due, string? note = null, CancellationToken cancellationToken = default)
    {
        Seen.Enqueue(new { dish, Due = due.ToUniversalTime(), note, Trace });
        await Task.Delay(note == "for ever" ? Timeout.Infinite : 0, cancellationToken);
    }

    public void Print(Ticket ticket) => Seen.Enqueue(new { ticket.Number, ticket.Secret });

    public void Season(string? spice, int? pinches, string cook) => Seen.Enqueue(new object?[] { spice, pinches, cook });

    public void Count(int number, int failures = 0, string? tell = null)
    {
        if (tell is not null)
        {
            new ChannelFactory<IKitchen>(new Endpoint(tell)).CreateChannel().Count(number);
        }

        if (OperationContext.Current!.Message.Attempts <= failures)
        {
            throw new IOException("the stove is out");
        }

        Seen.Enqueue(number);
    }
}
