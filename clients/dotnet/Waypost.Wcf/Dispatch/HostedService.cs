using System.Globalization;
using System.ServiceModel;
using System.ServiceModel.Channels;
using System.ServiceModel.Description;
using System.ServiceModel.Dispatcher;
using System.Transactions;
using Waypost.Wcf.Formats;

namespace Waypost.Wcf.Dispatch;

/// <summary>The service behind one queue, with the hooks that tell how each of its calls ended.</summary>
internal sealed class HostedService
{
    private readonly IMessageFormat _format;
    private readonly ChannelDispatcher _dispatcher;
    private readonly ServiceBehaviorAttribute _behavior;
    private readonly EndpointDispatcher[] _endpoints;
    private readonly OperationDescription[] _operations;

    /// <summary>To be made while the dispatcher opens: all behaviours have been applied by then, and its runtime can still be changed.</summary>
    public HostedService(ChannelDispatcher dispatcher, IMessageFormat format)
    {
        (_dispatcher, _format, _endpoints) = (dispatcher, format, [.. dispatcher.Endpoints]);
        var description = dispatcher.Host.Description;
        _behavior = description.Behaviors.Find<ServiceBehaviorAttribute>() ?? new();
        var described = description.Endpoints.Where(one => _endpoints.Any(
            endpoint => endpoint.EndpointAddress.Uri == one.Address.Uri && endpoint.ContractName == one.Contract.Name)).ToList();
        HostRules.Check(dispatcher, described);
        _operations = [.. described.SelectMany(endpoint => endpoint.Contract.Operations)];

        var watcher = new CallWatcher();
        dispatcher.ErrorHandlers.Insert(0, watcher);
        foreach (var runtime in _endpoints.Select(endpoint => endpoint.DispatchRuntime))
        {
            runtime.MessageInspectors.Insert(0, watcher);

            // An operation with Action = "*" is the unhandled one. So is WCF's stand-in for none, which must not count as a success.
            var operations = runtime.Operations.Append(runtime.UnhandledDispatchOperation).Where(operation => operation is { Name: not "*" });
            operations.Distinct().ToList().ForEach(Hook);
        }
    }

    /// <summary>WCF's mark of a service that reads a dead-letter queue, whose messages are addressed to other queues.</summary>
    public bool TakesAnyAddress => _behavior.AddressFilterMode == AddressFilterMode.Any;

    /// <summary>A worker that could only wait for its turn would hold calls that another host might handle.</summary>
    public int MostConcurrentCalls => RunsOneAtATime ? 1 : _dispatcher.ServiceThrottle?.MaxConcurrentCalls ?? int.MaxValue;

    private bool RunsOneAtATime => _behavior is { InstanceContextMode: InstanceContextMode.Single, ConcurrencyMode: not ConcurrencyMode.Multiple };

    /// <summary>The lock that a channel dispatches under. Mono ignores ConcurrencyMode, so all queues of a single-threaded singleton share one.</summary>
    public object NewTurn() => RunsOneAtATime && WcfRuntime.IsMono ? _behavior : new();

    public (Call Call, Message Message) Read(Library.OperationContext context)
    {
        var (call, message) = (new Call(context), _format.Read(context.Message, _operations));
        message.Properties[Call.Property] = call;
        message.Properties[MsmqMessageProperty.Name] = DeliveryProperty.Of(context.Message);
        message.Properties["Waypost.PossiblyDoubled"] = context.Message.PossiblyDoubled;

        // The queue is the address. A call may have come by an alias, by another spelling, or been moved here.
        if (!_endpoints.Any(endpoint => endpoint.AddressFilter.Match(message)))
        {
            message.Headers.To = _endpoints[0].EndpointAddress.Uri;
        }

        // WCF still gets such a call, so that UnknownMessageReceived and the error handlers are told.
        if (!_endpoints.Any(endpoint => endpoint.ContractFilter.Match(message)))
        {
            call.Fail(new Library.PoisonException($"the service has no operation for the action {message.Headers.Action}"));
        }

        return (call, message);
    }

    private void Hook(DispatchOperation operation)
    {
        operation.Invoker = new CallInvoker(operation.Invoker, operation.TransactionRequired ? TransactionOptions() : null);
        if (operation.DeserializeRequest)
        {
            var described = Array.Find(_operations, one => one.Name == operation.Name);
            operation.Formatter = new CallFormatter(MsmqMessageFormatter.IfNeeded(described) ?? operation.Formatter, operation.Name);
        }
    }

    private TransactionOptions TransactionOptions() => new()
    {
        IsolationLevel = _behavior.TransactionIsolationLevel == IsolationLevel.Unspecified ? IsolationLevel.Serializable : _behavior.TransactionIsolationLevel,
        Timeout = _behavior.TransactionTimeout is { } timeout ? TimeSpan.Parse(timeout, CultureInfo.InvariantCulture) : TransactionManager.DefaultTimeout,
    };
}
