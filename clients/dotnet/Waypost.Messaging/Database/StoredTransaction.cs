using System.Text;
using System.Text.Json;
using System.Text.RegularExpressions;
using Waypost.Messaging.Wire;

namespace Waypost.Messaging;

/// <summary>One row of an outbox.</summary>
internal sealed class StoredPart(string transactionId, long number, bool startsMessage, bool hasKnownId, string destination, string content)
{
    public string TransactionId => transactionId;

    public long Number => number;

    public bool StartsMessage => startsMessage;

    public bool HasKnownId => hasKnownId;

    public string Destination => destination;

    public string Content => content;
}

/// <summary>The messages that one transaction has left in an outbox. The node gets all of them or none.</summary>
internal sealed class StoredTransaction(List<StoredPart> parts)
{
    private static readonly Regex OutboxKey = new(@"\Aoutbox:[0-9a-f]{32}:[0-9]{1,6}\z");

    /// <summary>Also the seed of its messages' ids, if <see cref="HasKnownIds"/>.</summary>
    public string Id => parts[0].TransactionId;

    public long Number => parts[0].Number;

    /// <summary>The sender can have read a message's id, so the node must give it that one.</summary>
    public bool HasKnownIds => parts.Exists(part => part.HasKnownId);

    public List<string> Destinations { get; } = [.. parts.Select(part => part.Destination).Distinct()];

    /// <summary>An outbox's idempotency keys are unique among all senders. A program's own, such as <c>outbox:17</c>, are not.</summary>
    public static bool IsOutboxKey(string key) => OutboxKey.IsMatch(key);

    /// <exception cref="JsonException">Rows are missing or were changed.</exception>
    public List<Envelope> Envelopes()
    {
        var (envelopes, json) = (new List<Envelope>(), new StringBuilder());
        for (var index = 0; index < parts.Count; index++)
        {
            json.Append(parts[index].Content);
            if (index + 1 == parts.Count || parts[index + 1].StartsMessage)
            {
                var envelope = WireJson.Read<Envelope>(Encoding.UTF8.GetBytes(json.ToString()));
                envelope.Key ??= $"outbox:{Id}:{envelopes.Count}";
                envelopes.Add(envelope);
                json.Clear();
            }
        }

        TransactionMark.Write(envelopes);
        return envelopes;
    }
}
