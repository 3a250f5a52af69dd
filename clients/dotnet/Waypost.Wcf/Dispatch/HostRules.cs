using System.ServiceModel;
using System.ServiceModel.Description;
using System.ServiceModel.Dispatcher;

namespace Waypost.Wcf.Dispatch;

/// <summary>What a service cannot ask of a queue. .NET Framework refuses some of it earlier, in its own words; Mono checks none.</summary>
internal static class HostRules
{
    /// <summary>Behaviours that change how WCF asks for messages, by type and by their element in app.config.</summary>
    private static readonly Dictionary<string, string> RefusedBehaviors = new()
    {
        ["TransactedBatchingBehavior"] = "transactedBatching",
        ["DispatcherSynchronizationBehavior"] = "dispatcherSynchronization",
    };

    public static void Check(ChannelDispatcher dispatcher, IEnumerable<ServiceEndpoint> endpoints)
    {
        var causes = endpoints.SelectMany(endpoint => Causes(dispatcher, endpoint));
        if (causes.FirstOrDefault() is { } cause)
        {
            throw new InvalidOperationException($"{dispatcher.Listener.Uri} cannot be opened: {cause}");
        }
    }

    private static IEnumerable<string> Causes(ChannelDispatcher dispatcher, ServiceEndpoint endpoint)
    {
        var contract = endpoint.Contract;
        if (dispatcher.Host is not ServiceHost)
        {
            yield return $"a {dispatcher.Host.GetType().Name} is not supported; use a ServiceHost";
        }

        if (contract.SessionMode == SessionMode.Required)
        {
            yield return $"{contract.Name} has SessionMode.Required, and the binding has no sessions; "
                + "one sender's calls are in order already, so put what belongs together in one call";
        }

        foreach (var operation in contract.Operations.Where(operation => !operation.IsOneWay))
        {
            yield return $"{contract.Name}.{operation.Name} needs IsOneWay = true, since a queue carries no reply";
        }

        var refused = RefusedBehaviors.Where(one => endpoint.Behaviors.Any(behavior => behavior.GetType().Name == one.Key)).Select(one => one.Value);
        foreach (var behavior in dispatcher.ReceiveSynchronously ? refused.Append("synchronousReceive") : refused)
        {
            yield return $"<{behavior}> cannot be honoured, since the binding receives and batches by itself; remove it";
        }

        // Mono builds one listener for each binding object, and would leave the second queue unread.
        if (WcfRuntime.IsMono && endpoint.ListenUri != dispatcher.Listener.Uri)
        {
            yield return $"{endpoint.ListenUri} shares its binding object; give each queue its own";
        }
    }
}
