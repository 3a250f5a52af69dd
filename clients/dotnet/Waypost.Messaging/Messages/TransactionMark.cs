using Waypost.Messaging.Wire;

namespace Waypost.Messaging;

/// <summary>
/// The header that tells a receiver which messages one transaction sent: an id, then <c>first</c> and <c>last</c>
/// where they apply. A node does not say so itself. A message that is alone in its transaction needs none.
/// </summary>
internal static class TransactionMark
{
    private const string Header = "waypost-transaction", First = "first", Last = "last";

    public static void Write(List<Envelope> transaction)
    {
        if (transaction.Count < 2)
        {
            return;
        }

        var id = Guid.NewGuid().ToString();
        foreach (var destination in transaction.GroupBy(envelope => envelope.To, StringComparer.OrdinalIgnoreCase))
        {
            var (first, last) = (destination.First(), destination.Last());
            foreach (var envelope in destination)
            {
                (envelope.Headers ??= [])[Header] = id + (envelope == first ? $" {First}" : "") + (envelope == last ? $" {Last}" : "");
            }
        }
    }

    /// <summary>Removes the header, which would be wrong on a message that is sent on.</summary>
    public static string? Take(Delivery delivery) =>
        delivery.Headers is { } headers && headers.TryGetValue(Header, out var mark) && headers.Remove(Header) ? mark : null;

    public static (string Id, bool IsFirst, bool IsLast) Read(string? mark, string messageId) =>
        mark?.Split(' ') is { } words ? (words[0], words.Contains(First), words.Contains(Last)) : (messageId, true, true);
}
