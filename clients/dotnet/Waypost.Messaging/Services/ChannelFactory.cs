using System.Reflection;
using Waypost.Messaging;

namespace Waypost.ServiceModel;

/// <summary>Makes clients for a contract. A call returns once it is on this machine's disk.</summary>
public sealed class ChannelFactory<TContract>(Endpoint endpoint) : IDisposable
    where TContract : class
{
    private readonly Contract _contract = Contract.Of(typeof(TContract));
    private readonly PlainMessages? _plain = PlainMessages.Of(Contract.Of(typeof(TContract)), endpoint);

    /// <summary>For the client endpoint of this contract in the program's app.config.</summary>
    public ChannelFactory()
        : this(ServiceConfiguration.OfProgram().Client(Contract.Of(typeof(TContract)).ConfigurationNames))
    {
    }

    /// <summary>For the client endpoint of this name in the program's app.config.</summary>
    public ChannelFactory(string endpointConfigurationName)
        : this(ServiceConfiguration.OfProgram().Client(endpointConfigurationName))
    {
    }

    /// <summary>By default the handler's node inside a handler, else <see cref="NodeConnection.Default"/>.</summary>
    public NodeConnection? Node { get; set; }

    public Endpoint Endpoint => endpoint;

    /// <summary>Threads can share a client, and it needs no closing.</summary>
    public TContract CreateChannel()
    {
        StandardError.WriteOnce(_contract.Notes.Concat(endpoint.Notes));
        return Proxy.Create<TContract>(Call);
    }

    public void Close()
    {
    }

    public void Dispose() => Close();

    private Task? Call(MethodInfo method, object?[] values)
    {
        if (!_contract.Operations.TryGetValue(method, out var operation))
        {
            return method.DeclaringType == typeof(IDisposable)
                ? null
                : throw new NotSupportedException($"{method.Name} is no operation of {typeof(TContract).Name}; mark it [OperationContract]");
        }

        var message = OutgoingCall.Create(endpoint);
        if (_plain is null)
        {
            (message.Label, message.ContentType, message.BodyBytes) = (operation.Name, JsonMessageFormatter.MediaType, operation.Write(values));
        }
        else
        {
            _plain.Write(operation, values, message);
        }

        var sending = OutgoingCall.SendAsync(message, endpoint, Node, operation.CancellationIn(values));
        if (operation.IsAsync)
        {
            return sending;
        }

        MessageQueue.Wait(sending);
        return null;
    }
}
