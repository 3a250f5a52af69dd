using System.Text.Json;
using Waypost.Messaging;
using Waypost.Messaging.Wire;

namespace Waypost.ServiceModel;

/// <summary>
/// Keeps receipts and dead letters from a handler. A node writes those, with the label and body of
/// another message, into queues that the author of that body may have no right to send to.
/// </summary>
internal sealed class Admission
{
    /// <summary>This machine's name, if the endpoint serves its dead letters.</summary>
    private readonly string? _deadLettersOf;

    private Admission(string? deadLettersOf) => _deadLettersOf = deadLettersOf;

    public static async Task<Admission> OfAsync(NodeConnection node, Place place, bool takesAnyAddress, CancellationToken cancel)
    {
        if (!place.IsHere || !(place.IsSystem ? place.Subqueue is "deadletter" or "deadxact" : takesAnyAddress))
        {
            return new(null);
        }

        var caller = await node.GetAsync<JsonElement>("/v1/whoami", cancel).ConfigureAwait(false);
        return new(caller.GetProperty("machine").GetString());
    }

    public void Check(Delivery delivery)
    {
        if (delivery.Class is null)
        {
            return;
        }

        if (delivery.Destination is null)
        {
            throw new PoisonException($"it is a receipt ({delivery.Class}), and no call; give receipts a queue of their own");
        }

        // In a private queue, a letter that its destination has returned names that machine as its sender.
        var isOwn = delivery.From == _deadLettersOf || delivery.Destination.StartsWith($"net.msmq://{delivery.From}/", StringComparison.Ordinal);
        if (_deadLettersOf is null || !isOwn)
        {
            throw new PoisonException(
                $"it is a dead letter ({delivery.Class}), and no call; a service with AddressFilterMode.Any handles those of its own machine");
        }
    }
}
