using System.Text.Json;
using Waypost.Messaging;
using Waypost.Messaging.Wire;

namespace Waypost.ServiceModel;

/// <summary>The queue that a host's endpoint listens on.</summary>
internal static class EndpointQueue
{
    /// <summary>Creates a private queue of this machine, or gives it the retry settings that the endpoint states.</summary>
    public static async Task PrepareAsync(NodeConnection node, Place place, Endpoint endpoint, Action<string> log, CancellationToken cancel)
    {
        if (!place.IsHere)
        {
            log($"{endpoint.Address} is not on this machine, so it is read from {place.Host}");
            return;
        }

        if (place.IsSystem)
        {
            return;
        }

        var settings = place.Subqueue is null ? endpoint.NewQueueSettings() : new();
        var creation = new { Name = place.Queue, settings, IfMissing = true };
        try
        {
            var answer = await node.CallAsync<JsonElement>(HttpMethod.Post, "/v1/queues", creation, cancel).ConfigureAwait(false);
            if (place.Subqueue is null && !answer.GetProperty("created").GetBoolean())
            {
                await node.CallAsync<object>(Place.Patch, place.Resource, endpoint.StatedSettings(), cancel).ConfigureAwait(false);
            }
        }
        catch (MessageQueueException error) when (error.NodeCode == "forbidden")
        {
            // The node's settings file declares the queue, or the token may not manage it. This throws unless it exists.
            await node.GetAsync<QueueView>(place.Resource, cancel).ConfigureAwait(false);
            log($"the retry settings of the endpoint {endpoint.Address} are not applied: {error.Message}");
        }
    }
}
